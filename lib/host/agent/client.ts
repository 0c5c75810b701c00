import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { json } from 'node:stream/consumers';
import type { ProcessName } from '../../fence/record.ts';
import { pidNamespace } from '../process/proc.ts';
import { type AgentState, COMMAND_PARAMETER, type GrantedHold, type HoldRequest, LONGEST_WAIT_MS } from './protocol.ts';

export interface AgentReply extends Partial<AgentState>, Partial<GrantedHold> {
  /** The HTTP status, or 0 if the agent could not be reached. */
  readonly status: number;
  readonly error?: string;
}

/** Talks to the agent for this process. No call rejects. */
export class AgentClient {
  readonly #socketPath: string;
  readonly #self = { pid: process.pid, pidNamespace: pidNamespace() };

  constructor(socketPath: string) {
    this.#socketPath = socketPath;
  }

  hold(id: string, details: Pick<HoldRequest, 'name' | 'despiteCordon'>, command?: ProcessName): Promise<AgentReply> {
    const named = command ? [command.pid, command.startTicks].join('.') : 'none';
    return this.#send('PUT', `/holds/${id}?${COMMAND_PARAMETER}=${named}`, { ...this.#self, ...details });
  }

  release(id: string): Promise<AgentReply> {
    return this.#send('DELETE', `/holds/${id}`);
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
