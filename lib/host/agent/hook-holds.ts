// `idlefence acquire` and `release`: a hold for a job that another program runs, taken and ended from that program's hooks.
import { statSync } from 'node:fs';
import { type Clock, sleep } from '../../core/clock.ts';
import { SettingError } from '../../core/errors.ts';
import { isRunning } from '../process/proc.ts';
import { AgentClient, type AgentReply, describeFailure, EXIT_STATUS, PAUSE_MS, untilReached } from './client.ts';
import type { HoldRequest } from './protocol.ts';

export interface HookOutcome {
  readonly exitStatus: number;
  /** The instance's state, if that is why there is no hold. */
  readonly state?: AgentReply['state'];
  /** What to tell the user, unless all went as asked. */
  readonly message?: string;
}

export interface HookServices {
  readonly socket: string;
  readonly clock: Clock;
}

function failure(reply: AgentReply, socket: string): HookOutcome {
  const exitStatus = { 403: EXIT_STATUS.notYours, 409: EXIT_STATUS.refused }[reply.status] ?? EXIT_STATUS.noAgent;
  return { exitStatus, state: reply.state, message: describeFailure(reply, socket) };
}

export async function acquireHold(
  id: string,
  job: Omit<HoldRequest, 'pidNamespace'>,
  { socket, clock }: HookServices,
): Promise<HookOutcome> {
  const { pid } = job;
  if (!isRunning({ pid })) throw new SettingError(`There is no process ${pid}.`);
  // A hook whose parent has died has process 1 for its parent, and that hold would last until a reboot.
  const owner = statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.uid;
  if (owner !== undefined && ![0, owner].includes(process.geteuid?.() ?? 0)) {
    return { exitStatus: EXIT_STATUS.notYours, message: `The process ${pid} belongs to another user.` };
  }

  const agent = new AgentClient(socket);
  const ask = (): Promise<AgentReply> => untilReached(() => agent.holdJob(id, job), clock);
  let reply = await ask();
  // The id's last owner may have died since the last heartbeat. The request has made the agent look.
  if (reply.status === 403) reply = await sleep(clock, PAUSE_MS).then(ask);
  if (reply.status === 400) throw new SettingError(describeFailure(reply, socket));
  if (reply.status !== 200) return failure(reply, socket);
  if (reply.watched) return { exitStatus: 0 };

  // No process stays to repeat the request, so this hold would pass for orphaned while its job ran.
  await agent.release(id);
  const message =
    `The agent cannot see the process ${pid}, which is in a container or another user's. ` +
    'Run the agent as root and `acquire` outside the container, or use `idlefence hold`.';
  return { exitStatus: EXIT_STATUS.noAgent, message };
}

export async function releaseHold(id: string, { socket, clock }: HookServices): Promise<HookOutcome> {
  const agent = new AgentClient(socket);
  const reply = await untilReached(() => agent.release(id), clock);
  if (reply.status === 200) return { exitStatus: 0 };
  if (reply.status !== 202) return failure(reply, socket);
  return { exitStatus: 0, message: 'The agent cannot reach DynamoDB, and will release the hold once it can.' };
}
