import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { json } from 'node:stream/consumers';
import { type Clock, sleep } from '../../core/clock.ts';
import { SECOND } from '../../core/timing.ts';
import type { ProcessName } from '../../fence/record.ts';
import { pidNamespace } from '../process/proc.ts';
import {
  type AgentState,
  COMMAND_PARAMETER,
  type GrantedHold,
  type HoldRequest,
  JOB_PARAMETER,
  LONGEST_WAIT_MS,
  RUNNER_PARAMETER,
  SERVICE_PARAMETER,
  USER_PARAMETER,
} from './protocol.ts';

export interface AgentReply extends Partial<AgentState>, Partial<GrantedHold> {
  /** The HTTP status, or 0 if the agent could not be reached. */
  readonly status: number;
  readonly error?: string;
}

/** The exit statuses for when there is no hold: `EX_TEMPFAIL`, `EX_UNAVAILABLE` and `EX_NOPERM`. */
export const EXIT_STATUS = { refused: 75, noAgent: 69, notYours: 77 } as const;
/** These tries take about 3 s, which outlasts a restart of the agent. */
export const TRIES = 12;
export const PAUSE_MS = SECOND / 4;

/** Repeats a call while no agent answers, for `TRIES` at most. */
export async function untilReached(
  call: () => Promise<AgentReply>,
  clock: Clock,
  signal?: AbortSignal,
): Promise<AgentReply> {
  let reply = await call();
  for (let tries = 1; reply.status === 0 && reply.error !== 'EACCES' && tries < TRIES && !signal?.aborted; tries++) {
    await sleep(clock, PAUSE_MS, signal);
    reply = await call();
  }
  return reply;
}

export function describeFailure({ status, state, error }: AgentReply, socket: string): string {
  const fix = error === 'EACCES' ? "Join the agent's --socket-group" : 'Start `idlefence agent`, or set --socket';
  if (status === 0) return `No agent answers at ${socket} (${error}). ${fix}.`;
  return (
    error ??
    (state === 'unavailable' ? 'The agent cannot reach DynamoDB.' : `The instance takes no new work: ${state}.`)
  );
}

interface HoldDetails extends Pick<HoldRequest, 'name' | 'despiteCordon'> {
  readonly runner?: boolean;
  readonly service?: boolean;
}

/** Talks to the agent for this process. No call rejects. */
export class AgentClient {
  readonly #socketPath: string;
  readonly #self = { pid: process.pid, pidNamespace: pidNamespace() };

  constructor(socketPath: string) {
    this.#socketPath = socketPath;
  }

  hold(id: string, { runner, service, ...details }: HoldDetails, command?: ProcessName): Promise<AgentReply> {
    const named = command ? [command.pid, command.startTicks].join('.') : 'none';
    const query = [`${COMMAND_PARAMETER}=${named}`, runner && RUNNER_PARAMETER, service && SERVICE_PARAMETER]
      .filter(Boolean)
      .join('&');
    return this.#send('PUT', `/holds/${id}?${query}`, { ...this.#self, ...details });
  }

  /** Asks for a hold for one job, which another process runs. */
  holdJob(id: string, job: Omit<HoldRequest, 'pidNamespace'>): Promise<AgentReply> {
    return this.#send('PUT', `/holds/${id}?${JOB_PARAMETER}`, { ...this.#self, ...job });
  }

  release(id: string): Promise<AgentReply> {
    return this.#send('DELETE', `/holds/${id}?${USER_PARAMETER}=${process.geteuid?.() ?? 0}`);
  }

  /** Waits for a state other than `after`, for a minute at most. */
  state(after: string, signal: AbortSignal): Promise<AgentReply> {
    return this.#send('GET', `/state?after=${after}`, undefined, signal);
  }

  async #send(method: string, path: string, body?: HoldRequest, signal?: AbortSignal): Promise<AgentReply> {
    const options = {
      socketPath: this.#socketPath,
      method,
      path,
      signal,
      agent: false,
      timeout: 1.5 * LONGEST_WAIT_MS,
    };
    const sent = request(options).on('timeout', () => sent.destroy(new Error('no reply')));
    try {
      const [response] = (await once(sent.on('error', () => {}).end(JSON.stringify(body)), 'response')) as [
        IncomingMessage,
      ];
      return { ...((await json(response)) as object), status: response.statusCode ?? 0 };
    } catch (error) {
      return { status: 0, error: (error as NodeJS.ErrnoException).code ?? String(error) };
    }
  }
}
