import { setMaxListeners } from 'node:events';
import type { Runtime } from '../core/clock.ts';
import type { Store } from '../core/ports.ts';
import type { KeepReason } from '../core/reasons.ts';
import { isPaused } from '../fence/record.ts';
import { liftsProtection } from '../fence/transitions.ts';
import { takesReleased } from './assess.ts';
import { Claiming, type Limit } from './claiming.ts';
import { Draining } from './cordon/apply.ts';
import { ANYWHERE, reachesFor, type SearchScope } from './decide.ts';
import { Candidates } from './find/candidates.ts';
import { Finder } from './find/finder.ts';
import { IndexReader } from './find/index-reader.ts';
import { type Fault, faultOf, type Outcome } from './outcome.ts';
import { Records } from './records.ts';
import { type Request, totalWanted } from './request.ts';
import type { PolicySettings } from './settings.ts';

export interface PolicyServices extends Runtime {
  readonly store: Store;
}

/** Of Auto Scaling's 2 s. The rest is for what a function cannot measure: its sandbox's start, and the network. */
export const DEADLINE_MS = 1400;
/** After this share of the time, a search that finds nothing gives way to the cordons, and so does a silent index. */
const SEARCHING_SHARE = 0.6;
/** No write is begun in the last tenth of the time: a claim that lands unconfirmed idles an instance for a lease. */
const WRITING_SHARE = 0.9;
const UNPROCESSED: Fault = { reason: 'store-unavailable', detail: 'DynamoDB kept leaving keys unprocessed.' };

/** One policy call. It settles within `deadlineMs` whatever the store does, and never rejects (rule 7). */
export function callPolicy(
  request: Request,
  settings: PolicySettings,
  services: PolicyServices,
  deadlineMs: number,
): Promise<Outcome> {
  return new Call(request, settings, services, deadlineMs).run();
}

class Call {
  readonly #request: Request;
  readonly #settings: PolicySettings;
  readonly #services: PolicyServices;
  readonly #deadlineMs: number;
  readonly #begunAt: number;
  readonly #over = new AbortController();
  readonly #records: Records;
  readonly #hints: IndexReader;
  readonly #survey: Candidates;
  readonly #claiming: Claiming;

  constructor(request: Request, settings: PolicySettings, services: PolicyServices, deadlineMs: number) {
    this.#request = request;
    this.#settings = settings;
    this.#services = services;
    this.#deadlineMs = deadlineMs;
    this.#begunAt = services.clock.monotonic();
    this.#records = new Records(services.store, services, this.#over.signal);
    this.#hints = new IndexReader(this.#records, services.clock, deadlineMs * SEARCHING_SHARE);
    const hasTime = (): boolean => this.#isWithin(WRITING_SHARE);
    this.#survey = new Candidates({ ...services, request, settings, records: this.#records, hasTime });
    this.#claiming = new Claiming(request, settings, this.#survey, services);
    setMaxListeners(0, this.#over.signal);
  }

  async run(): Promise<Outcome> {
    const deadline = Promise.withResolvers<Fault>();
    const cancel = this.#services.clock.after(this.#deadlineMs, () => deadline.resolve(this.#outOfTime()));
    const fault = await Promise.race([this.#work().catch(faultOf), deadline.promise]);
    cancel();
    // Lambda freezes unfinished work and thaws it in a later call, where it must not go on claiming.
    this.#over.abort();
    const { answer, unconfirmed } = this.#claiming;
    const others = [...this.#survey.seen].filter(([id]) => !answer.has(id));
    return {
      chosen: answer,
      kept: new Map(others.map(([id, { reason }]) => [id, unconfirmed.has(id) ? 'unconfirmed' : reason])),
      cordoned: this.#survey.cordoned,
      fault,
    };
  }

  async #work(): Promise<Fault | undefined> {
    const { cause } = this.#request;
    const { budgets, prefer } = this.#settings;
    const survey = this.#survey;
    const claiming = this.#claiming;
    const reaches = reachesFor(this.#settings, this.#request);
    const finder = new Finder(this.#request, this.#hints, this.#services.clock.now(), prefer.length > 0);
    const ledger = await survey.open(await finder.first(reaches, budgets[cause] ?? 0));
    if (ledger.kind === 'unprocessed') return UNPROCESSED;
    if (ledger.kind === 'unreadable') {
      const detail = `The group's ledger item cannot be read, so it may be paused. Delete it (${ledger.problem}).`;
      return { reason: 'request-refused', detail };
    }
    const draining = new Draining(this.#request, this.#settings, survey, this.#services);
    if (isPaused(ledger)) {
      for (const { id } of survey.candidates()) survey.explain(id, 'paused');
      await draining.withdraw();
      return undefined;
    }
    // Only the index knows how much of a budget is in use.
    if (!finder.foundMarked && budgets[cause] !== undefined) return this.#fault();

    await draining.readPeers(finder);
    const budget = (budgets[cause] ?? Number.POSITIVE_INFINITY) - this.#countLeaving();
    claiming.limit = this.#limit(budget, draining);
    await this.#search(finder, reaches);

    if (survey.hasTime() && (totalWanted(claiming.toDrain) > 0 || cause === 'INSTANCE_REFRESH')) {
      await survey.read(finder.sample(Math.min(budget, totalWanted(claiming.toDrain)) - survey.cordoned.length));
      await claiming.claimWithin(reaches);
    }
    claiming.explainIdle(reaches);
    // A call that cannot see the standing cordons would add as many again.
    if (cause !== 'REBALANCE' && (finder.foundMarked || finder.readsAll)) {
      await draining.settle({ quotas: claiming.toDrain, most: budget - claiming.count, answered: claiming.count > 0 });
    }
    return this.#fault();
  }

  /** Claims idle instances, looking further afield for as long as more are wanted. */
  async #search(finder: Finder, reaches: readonly SearchScope[]): Promise<void> {
    const claiming = this.#claiming;
    if (takesReleased(this.#request))
      await claiming.claimWithin(ANYWHERE, ({ record }) => liftsProtection(record.claim));
    // A probe's claim was made for this very scale-in, whichever of the fullest zones it now names.
    await claiming.claimWithin(reaches.slice(0, 2), ({ record }) => record.claim?.cause === 'REBALANCE');
    // A drained instance does no work, so it goes first wherever it is.
    if (this.#request.cause === 'SCALE_IN') await claiming.claimWithin(reaches, ({ record }) => Boolean(record.drain));
    let before = -1;
    for (const [index, reach] of reaches.entries()) {
      while (await claiming.claimWithin(reaches.slice(0, index + 1))) {
        if (claiming.count === before && this.#settings.cordons && !this.#isWithin(SEARCHING_SHARE)) return;
        const ids = await finder.next(claiming.open, reach);
        if (!ids) break;
        before = claiming.count;
        await this.#survey.read(ids);
      }
    }
  }

  #limit(budget: number, draining: Draining): Limit {
    // Replacements are not launching. Another probe would only idle another instance.
    if (budget > 0 && this.#request.cause === 'REBALANCE' && this.#hasReason('passed-over')) {
      return { most: 0, reason: 'rebalance-stalled' };
    }
    const releasable = draining.releasable();
    return releasable < budget ? { most: releasable, reason: 'held-back' } : { most: budget, reason: 'over-budget' };
  }

  /** Instances that were answered for this cause, and are neither on offer again nor gone. */
  #countLeaving(): number {
    const now = this.#services.clock.now();
    return [...this.#survey.seen.values()].filter(
      ({ may, record }) => !may && record?.claim?.cause === this.#request.cause && now < record.silentAt,
    ).length;
  }

  #hasReason(reason: KeepReason): boolean {
    return [...this.#survey.seen.values()].some((known) => known.reason === reason);
  }

  #fault(): Fault | undefined {
    const problem = [...this.#survey.seen.values()].find((known) => known.problem)?.problem;
    if (problem) return { reason: 'rule-failed', detail: problem };
    if (this.#hints.fault) return this.#hints.fault;
    if (totalWanted(this.#claiming.open) === 0) return undefined;
    if (!this.#survey.hasTime()) return this.#outOfTime();
    return this.#hasReason('unread') ? UNPROCESSED : undefined;
  }

  #isWithin(share: number): boolean {
    return this.#services.clock.monotonic() < this.#begunAt + this.#deadlineMs * share && !this.#over.signal.aborted;
  }

  #outOfTime(): Fault {
    const { lastFault } = this.#records;
    return lastFault ? faultOf(lastFault) : { reason: 'deadline', detail: `Not done within ${this.#deadlineMs} ms.` };
  }
}
