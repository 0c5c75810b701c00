import { statSync } from 'node:fs';
import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http';
import getStream from 'get-stream';
import * as v from 'valibot';
import { messageOf, SettingError } from '../../core/errors.ts';
import { type ClientHolds, MOST_HOLDS } from '../../fence/client-holds.ts';
import type { Holder, ProcessName } from '../../fence/record.ts';
import type { RecoveryServices } from '../../fence/recovery.ts';
import type { TableHoldKeeper } from '../../fence/table-hold-keeper.ts';
import { parseReport } from '../../worker/report.ts';
import { isRunning, nameOf, readStatus } from '../process/proc.ts';
import type { ClientJobs } from './client-jobs.ts';
import type { ClientCount, ClientSlots } from './client-slots.ts';
import {
  COMMAND_PARAMETER,
  type GrantedHold,
  type HoldRequest,
  JOB_PARAMETER,
  LONGEST_WAIT_MS,
  RUNNER_PARAMETER,
  SERVICE_PARAMETER,
  toAgentState,
  USER_PARAMETER,
} from './protocol.ts';

type HttpReply = readonly [status: number, body: object];

export const AGENT_SOURCE = 'agent';
const LARGEST_BODY = 4096;
const HOLD_PATH = /^\/holds\/([\w.-]{1,64})(\/report)?$/;
const SLOTS_PATH = /^\/slots\/([\w.-]{1,64})$/;
const USAGE =
  'Use GET /state, PUT or DELETE /holds/ID, POST /holds/ID/report, or PUT /slots/ID. An ID has up to 64 letters, digits and . _ -';

const json = v.pipe(v.string(), v.parseJson());
const holdRequest = v.pipe(
  json,
  v.strictObject({
    pid: v.pipe(v.number(), v.integer(), v.minValue(1), v.maxValue(2 ** 31 - 1)),
    pidNamespace: v.pipe(
      v.string(),
      v.regex(/^(pid:\[\d{1,20}\]|unknown)$/, 'Expected what /proc/self/ns/pid links to'),
    ),
    name: v.optional(v.pipe(v.string(), v.maxLength(80))),
    despiteCordon: v.optional(v.boolean()),
  }),
);
const slotsRequest = v.pipe(
  json,
  v.strictObject({
    count: v.pipe(v.number(), v.integer(), v.minValue(0), v.maxValue(1000)),
    queueSet: v.optional(v.pipe(v.string(), v.maxLength(16))),
  }),
);

async function readBody<Body>(request: IncomingMessage, schema: v.GenericSchema<string, Body>): Promise<Body> {
  const text = await getStream(request.iterator({ destroyOnReturn: false }), { maxBuffer: LARGEST_BODY }).catch(() => {
    throw new SettingError(`The body must be ${LARGEST_BODY} bytes at most.`);
  });
  const result = v.safeParse(schema, text, { abortEarly: true });
  if (result.success) return result.output;
  throw new SettingError(`${v.getDotPath(result.issues[0]) ?? 'The body'}: ${result.issues[0].message}.`);
}

function readCommand(text: string): ProcessName[] {
  if (text === 'none') return [];
  const [, pid, startTicks] = /^([1-9]\d{0,8})\.(\d{0,15})$/.exec(text) ?? [];
  if (!pid) throw new SettingError(`${COMMAND_PARAMETER}: Expected "none" or PID.START_TICKS.`);
  return [{ pid: Number(pid), startTicks: startTicks ? Number(startTicks) : undefined }];
}

/** Serves holds and the instance's state over HTTP. Whoever reaches the socket is trusted to name itself. */
export function agentApi(
  keeper: TableHoldKeeper,
  clientHolds: ClientHolds,
  clientJobs: ClientJobs,
  clientSlots: ClientSlots,
  { clock, host, log, cleanUp }: RecoveryServices,
): RequestListener {
  const { boot, pidNamespace: ownNamespace, uid: ownUser } = host.describe();

  function describeClient({ pid, pidNamespace, name }: HoldRequest, commands: ProcessName[] | undefined): Holder {
    const holder = {
      boot,
      pidNamespace,
      pid,
      processGroups: [],
      client: name,
      source: AGENT_SOURCE,
      needsCleanup: Boolean(cleanUp),
    };
    if (pidNamespace !== ownNamespace) return holder;
    if (!isRunning({ pid })) throw new SettingError(`There is no process ${pid}.`);
    const uid = statSync(`/proc/${pid}`, { throwIfNoEntry: false })?.uid;
    const seen = { ...holder, ...nameOf(pid), uid };
    // A client that does not name its command may leave children that only its process group shows.
    return commands ? { ...seen, processGroups: commands } : { ...seen, ownGroup: readStatus(pid)?.group || undefined };
  }

  async function hold(id: string, asked: HoldRequest, query: URLSearchParams): Promise<HttpReply> {
    const command = query.get(COMMAND_PARAMETER);
    const holder = describeClient(asked, command === null ? undefined : readCommand(command));
    const runner = query.has(RUNNER_PARAMETER) || undefined;
    const service = query.has(SERVICE_PARAMETER) || undefined;
    const answer = await clientHolds.hold(id, { ...holder, runner, service }, asked.despiteCordon ?? false);
    if (answer.kind === 'refused')
      return [answer.notice.why === 'unavailable' ? 503 : 409, toAgentState(answer.notice)];
    if (answer.kind === 'taken') return [403, { error: `The hold ${id} belongs to another process.` }];
    if (answer.kind === 'full') return [429, { error: `An instance has ${MOST_HOLDS} holds at most.` }];
    if (query.has(JOB_PARAMETER)) clientJobs.asJob(id);
    const inSight = ownUser === 0 || holder.uid === undefined || holder.uid === ownUser;
    const watched = asked.pidNamespace === ownNamespace && inSight;
    const afterExit = cleanUp ? 'prove-and-clean-up' : 'prove';
    return [200, { id, ...({ watched, afterExit: watched ? afterExit : undefined } satisfies GrantedHold) }];
  }

  /** Costs no write, since the report goes with the next one. */
  function report(id: string, given: unknown): HttpReply {
    const parsed = parseReport(given);
    if (typeof parsed === 'string') throw new SettingError(parsed);
    const job = clientJobs.asJob(id);
    job?.report(given);
    return job ? [200, { id }] : [404, { error: `There is no hold ${id}.` }];
  }

  async function release(id: string, user: string | null): Promise<HttpReply> {
    const owner = clientHolds.userOf(id);
    if (user !== null && owner !== undefined && ![0, owner].includes(Number(user)))
      return [403, { error: `The hold ${id} belongs to another user.` }];
    clientJobs.releasing(id);
    return [(await clientHolds.release(id)) ? 200 : 202, { id }];
  }

  function setSlots(id: string, slots: ClientCount): HttpReply {
    if (clientSlots.set(id, slots)) void keeper.writeNow();
    return [200, { id }];
  }

  /** With `after`, waits until the state is another, or for a minute. */
  async function state(after: string | null, response: ServerResponse): Promise<HttpReply> {
    if (after === toAgentState(keeper.notice).state) {
      const { promise, resolve } = Promise.withResolvers<void>();
      const stops = [
        clock.after(LONGEST_WAIT_MS, resolve),
        keeper.changes.on(() => after !== toAgentState(keeper.notice).state && resolve()),
      ];
      // The timer must not keep an agent that has hung up from exiting.
      response.once('close', resolve);
      await promise;
      for (const stop of stops) stop();
    }
    return [200, toAgentState(keeper.notice)];
  }

  async function route(request: IncomingMessage, response: ServerResponse): Promise<HttpReply> {
    const { pathname, searchParams } = new URL(request.url ?? '', 'http://agent');
    const [, id, isReport] = HOLD_PATH.exec(pathname) ?? [];
    const [, slotsId] = SLOTS_PATH.exec(pathname) ?? [];
    if (request.method === 'PUT' && slotsId) return setSlots(slotsId, await readBody(request, slotsRequest));
    if (request.method === 'GET' && pathname === '/state') return state(searchParams.get('after'), response);
    if (request.method === 'POST' && id && isReport) return report(id, await readBody(request, json));
    if (request.method === 'PUT' && id && !isReport)
      return hold(id, await readBody(request, holdRequest), searchParams);
    if (request.method === 'DELETE' && id && !isReport) return release(id, searchParams.get(USER_PARAMETER));
    return [404, { error: USAGE }];
  }

  return async (request, response) => {
    const [status, body] = await route(request, response).catch((error: unknown): HttpReply => {
      if (error instanceof SettingError) return [400, { error: error.message }];
      log({ level: 'error', event: 'request-failed', message: messageOf(error) });
      return [500, { error: messageOf(error) }];
    });
    response.statusCode = status;
    response.setHeader('content-type', 'application/json').end(`${JSON.stringify(body)}\n`);
  };
}
