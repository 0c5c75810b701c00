// What `idlefence local send` and its like do to a running local fleet, and the loopback server by which they reach it.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import * as v from 'valibot';
import { systemRuntime } from '../aws/runtime.ts';
import { messageOf, SettingError } from '../core/errors.ts';
import { SECOND } from '../core/timing.ts';
import { stoppableClock } from '../sim/auto-scaling/timers.ts';
import type { LocalFleet } from './fleet.ts';
import type { LocalMachine } from './machine.ts';
import { type LocalServer, listen } from './servers/emulators.ts';

const controlSchema = v.variant('action', [
  v.object({ action: v.literal('send'), bodies: v.array(v.string()) }),
  v.object({ action: v.literal('capacity'), count: v.number() }),
  v.object({ action: v.literal('new-version') }),
  v.object({ action: v.literal('spot'), id: v.string(), inMs: v.number() }),
  v.object({ action: v.literal('rebalance'), id: v.string() }),
  v.object({ action: v.literal('terminate'), id: v.string() }),
]);

export type Control = v.InferOutput<typeof controlSchema>;

/** What was done, as a sentence, and any ids or numbers that came of it. */
export interface ControlResult {
  readonly message: string;
  readonly messageIds?: readonly string[];
  readonly version?: number;
}

function findMachine(fleet: LocalFleet, id: string, { spot = false } = {}): LocalMachine {
  const running = fleet.machines.filter(({ facts }) => fleet.group.ec2State(facts.id) === 'running');
  const machine = running.find(({ facts }) => facts.id === id);
  const ids = running.map(({ facts }) => facts.id).join(', ') || 'none';
  if (!machine) throw new Error(`${id} is not running in the local fleet. Its instances: ${ids}.`);
  if (spot && machine.facts.market !== 'spot') {
    throw new Error(`${id} is an on-demand instance. Those of \`idlefence local -- CMD\` are Spot instances.`);
  }
  return machine;
}

/** @param onDone hears of each change, so that the fleet's own terminal can show it among the workers' output */
export async function serveControls(fleet: LocalFleet, onDone?: (message: string) => void): Promise<LocalServer> {
  const { group } = fleet;
  const clock = stoppableClock(systemRuntime.clock);

  function interrupt(id: string, inMs: number): ControlResult {
    const { spotNotices } = findMachine(fleet, id, { spot: true });
    if (spotNotices.interruptionAt === undefined) {
      spotNotices.interruptionAt = clock.now() + inMs;
      clock.after(inMs, () => {
        if (group.ec2State(id) === 'running') group.terminate(id, 'spot-reclaim');
      });
    }
    const seconds = Math.round((spotNotices.interruptionAt - clock.now()) / SECOND);
    return { message: `${id} has a Spot interruption notice, and is switched off in ${seconds} s.` };
  }

  async function perform(control: Control): Promise<ControlResult> {
    switch (control.action) {
      case 'send': {
        const messageIds: string[] = [];
        for (const body of control.bodies) messageIds.push(await fleet.queue.send(body));
        const message = messageIds.length === 1 ? `Sent the job ${messageIds[0]}.` : `Sent ${messageIds.length} jobs.`;
        return { message, messageIds };
      }
      case 'capacity':
        group.setDesiredCapacity(control.count);
        return { message: `The desired capacity is ${control.count}.` };
      case 'new-version': {
        group.changeTemplate();
        const { version } = group.template;
        return {
          message: `The group launches version ${version}. \`idlefence replace --outdated\` rolls it out.`,
          version,
        };
      }
      case 'spot':
        return interrupt(control.id, control.inMs);
      case 'rebalance':
        findMachine(fleet, control.id, { spot: true }).spotNotices.rebalanceAt = clock.now();
        return { message: `${control.id} has a Spot rebalance recommendation.` };
      case 'terminate':
        findMachine(fleet, control.id);
        group.terminate(control.id, 'manual');
        return { message: `Auto Scaling is terminating ${control.id}. The lifecycle hook waits for its jobs.` };
    }
  }

  const server = await listen(
    createServer(async (request, response) => {
      try {
        const result = await perform(v.parse(controlSchema, await json(request)));
        onDone?.(result.message);
        response.end(JSON.stringify(result));
      } catch (error) {
        response.writeHead(400).end(JSON.stringify({ message: messageOf(error) }));
      }
    }),
  );
  return {
    ...server,
    stop() {
      clock.stop();
      return server.stop();
    },
  };
}

export async function sendControl(url: string, control: Control): Promise<ControlResult> {
  const response = await fetch(url, { method: 'POST', body: JSON.stringify(control), redirect: 'error' });
  const result = (await response.json()) as ControlResult;
  if (!response.ok) throw new SettingError(result.message);
  return result;
}
