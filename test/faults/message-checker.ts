// Checks that no message is lost, run twice or dead-lettered without an excuse. It watches the jobs, and the calls
// between the workers and the queue.
import type { Job, Message, Queue } from '../../lib/core/ports.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import type { QueueDepth } from '../../lib/fleet/queues.ts';
import { MemoryQueue } from '../../lib/sim/memory-queue.ts';
import { whyDeadLettered, whyRunAgain } from './excuses.ts';
import { queueOf } from './plan.ts';
import { lastOutcome, type Receipt, type Receiver, type Run, receiveKey } from './receipt.ts';
import type { World } from './world.ts';

/** The job of a bad message fails wherever it runs. */
export const isBad = ({ body }: Job): boolean => body.endsWith(' bad');

const hasSucceeded = ({ runs }: Receipt): boolean => runs.some(({ outcome }) => outcome === 'succeeded');

export class MessageChecker {
  readonly #queues: ReadonlyMap<string, MemoryQueue>;
  readonly #world: World;
  readonly #receipts = new Map<string, Receipt>();
  readonly #byAttributes = new WeakMap<Job['attributes'], Receipt>();
  /** Every receive of each job, by its body, which a copy shares. */
  readonly #histories = new Map<string, Receipt[]>();
  /** The length of all the attempts of each bad message, by its body. */
  readonly #badWork = new Map<string, number>();

  constructor(world: World) {
    this.#world = world;
    const named = Object.entries(world.plan.queues);
    this.#queues = new Map(named.map(([name, facts]) => [name, new MemoryQueue(world, facts, name)]));
  }

  /** How many messages all the queues have, or how many of those are visible. */
  total(figure: 'size' | 'visible'): number {
    return [...this.#queues.values()].reduce((count, queue) => count + queue[figure], 0);
  }

  /** How long it takes one slot to run every attempt of the bad messages that have yet to be dead-lettered. */
  get badWorkMs(): number {
    const dead = new Set([...this.#queues.values()].flatMap(({ deadLetters }) => deadLetters.map(({ body }) => body)));
    return [...this.#badWork].reduce((sum, [body, workMs]) => sum + (dead.has(body) ? 0 : workMs), 0);
  }

  depthOf(name: string): QueueDepth {
    return this.#queue(name).depth;
  }

  #queue(name: string): MemoryQueue {
    return this.#queues.get(name) as MemoryQueue;
  }

  /** The body starts with the job's length. By default the message goes to any one of the queues. */
  send(lengthMs: number, { bad = false, to }: { bad?: boolean; to?: string } = {}): void {
    const { dice, plan } = this.#world;
    const names = Object.keys(plan.queues);
    const queue = to ?? ((names.length > 1 ? dice.pick(names) : names[0]) as string);
    const serial = this.#histories.size + 1;
    const body = `${Math.ceil(lengthMs)} #${serial}${bad ? ' bad' : ''}`;
    this.#world.note?.(`"${body}" is sent to ${queue}`);
    this.#histories.set(body, []);
    if (bad) this.#badWork.set(body, lengthMs * (queueOf(plan, { queue }).maxReceives ?? 0));
    this.#queue(queue).send({ body, groupId: queueOf(plan, { queue }).fifo ? String(serial % 50) : undefined });
  }

  /** A handler sees a copy under its original's id, so a receive is known by its own `attributes` object. */
  findReceipt(job: Job): Receipt | undefined {
    return this.#byAttributes.get(job.attributes);
  }

  receiptsFor({ body }: Job): readonly Receipt[] {
    return this.#histories.get(body) ?? [];
  }

  /**
   * Records that a run starts. Its message must still be hidden, except on the last receive from a standard queue,
   * which no other worker can get and which has no order to keep.
   */
  starting(receipt: Receipt): Run {
    const world = this.#world;
    const { fifo, maxReceives } = queueOf(world.plan, receipt.job);
    const { job, hiddenUntil, continued } = receipt;
    const lateMs = world.now - hiddenUntil;
    if (lateMs > 0 && !continued && (fifo || job.attempt !== maxReceives)) {
      world.violate('started-visible', `${receiveKey(job)} starts ${lateMs} ms after its visibility ran out.`);
    }
    const run: Run = { outcome: 'running' };
    receipt.runs.push(run);

    // Every run but the first needs a cause of its own.
    const history = this.receiptsFor(job);
    const reruns = history.reduce((count, { runs }) => count + runs.length, -1);
    if (reruns === 0) return run;
    const cause = history.flatMap(whyRunAgain)[reruns - 1];
    if (cause) world.count(cause);
    else world.violate('ran-twice', `"${job.body}" starts again, as ${receiveKey(job)}, with no cause.`);
    return run;
  }

  /** Returns the queue as one worker's calls reach it, with each call recorded. */
  queueFor(receiver: Receiver, name: string): Queue {
    const queue = this.#queue(name);
    return {
      describe: () => queue.describe(),
      receive: async (request) => {
        const messages = await queue.receive(request);
        return messages.map((message) => this.#received(message, receiver, request.visibilityMs));
      },
      hide: async (message, forMs) => {
        const receipt = this.findReceipt(message.job);
        const isRenewal = forMs >= queueOf(this.#world.plan, { queue: name }).visibilityMs;
        if (receipt && isRenewal && this.#misleads(receipt)) return 'lost';
        const result = await queue.hide(message, forMs);
        if (receipt && result === 'lost') receipt.over = true;
        this.#world.note?.(`${receiver.process.name} hides ${receiveKey(message.job)} for ${forMs}: ${result}`);
        if (!receipt || result !== 'hidden') return result;
        receipt.hiddenUntil = this.#world.now + forMs;
        if (!isRenewal) receipt.handedBack ??= receiver.leaving ? 'leaving' : 'staying';
        return result;
      },
      delete: (message) => {
        const receipt = this.findReceipt(message.job);
        this.#world.note?.(`${receiver.process.name} deletes ${receiveKey(message.job)}`);
        // A continued job may have several messages. `close` finds out if the last of them was deleted too soon.
        const isSpare = this.receiptsFor(message.job).some((one) => one.continued || hasSucceeded(one));
        if (receipt?.copies === 0 && !isSpare) {
          this.#world.violate('message-lost', `${receiveKey(message.job)} was deleted with no success and no copy.`);
        }
        return queue.delete(message);
      },
      resend: async (message, delayMs) => {
        const receipt = this.findReceipt(message.job);
        this.#world.note?.(`${receiver.process.name} copies ${receiveKey(message.job)}, delayed by ${delayMs}`);
        await queue.resend(message, delayMs);
        if (receipt) receipt.copies += 1;
        if (receipt?.runs.length && message.note?.continuation) receipt.continued = true;
        this.#world.count('sent-anew');
      },
    };
  }

  /** Call this once the queues are empty. Every job must have succeeded, or have been dead-lettered with an excuse. */
  close(): void {
    const world = this.#world;
    const givenUp = new Set<string>();
    for (const job of [...this.#queues.values()].flatMap(({ deadLetters }) => deadLetters)) {
      const last = this.#findLastAttempt(job);
      const outcome = lastOutcome(last);
      const hasFailed = outcome === 'failed' || outcome === 'broken';
      const excuse = isBad(job) && hasFailed ? 'dead-letter-of-a-bad-message' : whyDeadLettered(last, world.plan);
      if (excuse) world.count(excuse);
      else if (outcome === 'broken') world.violate('dead-lettered-by-a-broken-host', `${receiveKey(job)} was healthy.`);
      else world.violate('dead-lettered', `${receiveKey(job)} was given up on its last receive.`);
      if (excuse !== 'dead-letter-with-a-copy') givenUp.add(job.body);
    }
    for (const [body, history] of this.#histories) {
      if (!givenUp.has(body) && !history.some(hasSucceeded)) world.violate('message-lost', `"${body}" is nowhere.`);
    }
  }

  /** SQS counts only a copy's own receives, so workers use up those that are left once the job's attempts are spent. */
  #findLastAttempt(deadLetter: Job): Receipt {
    const last = this.#receipts.get(receiveKey(deadLetter)) as Receipt;
    const history = this.receiptsFor(deadLetter);
    const lastRun = history.findLast(({ runs }) => runs.length > 0);
    if (lastRun && lastOutcome(lastRun) !== 'succeeded' && history.some(({ continued }) => continued)) return lastRun;
    if (last.runs.length > 0) return last;
    const attempt = Math.max(1, deadLetter.attempt - last.earlierAttempts);
    return this.#receipts.get(receiveKey({ ...deadLetter, attempt })) as Receipt;
  }

  /**
   * Decides whether a renewal is falsely told that its message is gone. That never happens twice in a row, or where
   * lost replies could make it look so.
   */
  #misleads(receipt: Receipt): boolean {
    receipt.misled = !receipt.misled && receipt.troubledAt === undefined && this.#world.draw('renewal') !== undefined;
    if (receipt.misled) this.#world.note?.(`${receipt.receiver.process.name} is falsely told that a message is gone`);
    return receipt.misled;
  }

  #received(message: Message, receiver: Receiver, visibilityMs: number): Message {
    const { clock, dice, now, note, plan } = this.#world;
    const job = { ...message.job, attributes: { ...message.job.attributes } };
    const earlierAttempts = message.note?.attempts ?? 0;
    const times = { receivedAt: now, hiddenUntil: now + visibilityMs };
    const receipt: Receipt = { job, earlierAttempts, receiver, ...times, runs: [], copies: 0, duplicates: 0 };
    Object.assign(this.#receipts.get(receiveKey({ ...job, attempt: job.attempt - 1 })) ?? {}, { superseded: true });
    this.#receipts.set(receiveKey(job), receipt);
    this.#byAttributes.set(job.attributes, receipt);
    this.#histories.get(job.body)?.push(receipt);
    note?.(`${receiver.process.name} is sent ${receiveKey(job)} "${job.body}"`);
    const fault = queueOf(plan, job).fifo ? undefined : this.#world.draw('delivery');
    const deliverAgain = (): void => {
      if (!this.#world.faultsOn) return;
      note?.(`${receiveKey(job)} is ${fault}`);
      if (fault === 'delivered-after-delete') {
        receipt.duplicates += 1;
        void this.#queue(job.queue).resend(message, 0);
      } else {
        receipt.troubledAt = this.#world.now;
        void this.#queue(job.queue).hide(message, 0);
      }
    };
    if (fault) clock.after(dice.scale(1, MINUTE), deliverAgain);
    return { ...message, job };
  }
}
