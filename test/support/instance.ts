// One instance on the loopback services, on which a test runs the built commands as a user would.
import { spawn } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { withCordon } from '../../lib/fence/annotations.ts';
import { seal, withClaim } from '../../lib/fence/transitions.ts';
import { scan, signal } from '../../lib/host/process/proc.ts';
import { useCloud } from './cloud.ts';
import { CLI, eventually, ROOT, scratchFolder, watch } from './processes.ts';

/** Waits for the file `go`, or for the end of the test, which removes the folder. */
export const WAIT = 'while [ ! -e "$DIR/go" ] && [ -d "$DIR" ]; do sleep 0.05; done';
export const EMPTY = { visible: 0, hidden: 0, dead: 0 };

/** Call it at the top of a file. Each test then gets an instance of its own. */
export function useInstance() {
  const scene = useCloud();
  return async ({ onTestFinished: whenDone }, { market = 'on-demand', ...options } = {}) => {
    const s = await scene({ whenDone, ...options });
    const DIR = scratchFolder(whenDone);
    const socket = join(DIR, 'run', 'agent.sock');
    const instance = await s.instance('i-1', { market });
    const own = { DIR, NODE: process.execPath, CLI, IDLEFENCE_SOCKET: socket, IDLEFENCE_HEARTBEAT: '500ms' };
    const env = { ...instance.env, ...own };
    // The folder's name has "idlefence-" in it, so a scan shows the processes that have it in their environment.
    whenDone(() => {
      for (const { pid, marks } of scan()) if (marks?.split('\0').includes(`DIR=${DIR}`)) signal(pid, 'SIGKILL');
    });
    // In a session of its own, a process has no terminal, whether or not the tests' caller has one.
    const start = (program, args, more) =>
      watch(spawn(program, args, { env: { ...env, ...more }, cwd: ROOT, detached: true }), whenDone);
    const node = (args, more) => start(process.execPath, args, more);
    const change = (transition) =>
      eventually(async () => {
        const record = await s.record('i-1');
        const next = transition(record);
        return next && s.store.swap(seal(next, `${Math.random()}`, Date.now()), record.revision);
      });
    const lines = (name) =>
      existsSync(join(DIR, name)) ? readFileSync(join(DIR, name), 'utf8').split('\n').filter(Boolean) : [];
    return {
      ...s,
      ...{ DIR, socket, env, start, node, instance, lines, change },
      addInstance: s.instance,
      /** A line of the user's shell, in which `idlefence` is the built command. */
      shell: (line, more) =>
        start('bash', ['--norc', '-c', `idlefence() { exec "$NODE" "$CLI" "$@"; }\n${line}`], more),
      run: (script, ...flags) => node([CLI, 'run', ...flags, '--', 'sh', '-c', script]),
      hold: (script, ...flags) => node([CLI, 'hold', ...flags, '--', 'sh', '-c', script]),
      async agent(...flags) {
        const agent = node([CLI, 'agent', ...flags]);
        return agent.logged('started').then(() => agent);
      },
      write(name, text) {
        writeFileSync(join(DIR, name), text, { mode: 0o755 });
        return join(DIR, name);
      },
      go: () => writeFileSync(join(DIR, 'go'), ''),
      holds: async () => Object.values((await s.record('i-1'))?.holds ?? {}),
      /** Waits for long enough that a hold which was going to be cleared has been. */
      async heartbeats(count) {
        const writes = s.proxies.dynamodb.count('PutItem');
        await eventually(() => s.proxies.dynamodb.count('PutItem') >= writes + count);
      },
      cordon: (leaseMs) =>
        change((record) => withCordon(record, { id: 'k', cause: 'SCALE_IN', leaseMs, renewedAt: Date.now() })),
      drain: (drain) => change((record) => ({ ...record, drain })),
      claim: () => change((record) => withClaim(record, { id: 'c', cause: 'SCALE_IN', leaseMs: 600_000 }, Date.now())),
    };
  };
}
