import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { expect, onTestFinished, vi } from 'vitest';
import { isRunning } from '../../lib/host/process/proc.ts';

export const ROOT = join(import.meta.dirname, '..', '..');
export const CLI = join(ROOT, 'dist/cli/idlefence.mjs');

export const alive = (pid) => isRunning({ pid: Number(pid) });

/** `expect.poll`, for tests that run side by side. */
export function eventually(condition) {
  return vi.waitUntil(condition, { timeout: 60_000, interval: 25 });
}

export function scratchFolder(whenDone = onTestFinished) {
  const folder = mkdtempSync(join(tmpdir(), 'idlefence-'));
  whenDone(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Starts Node, collects its lines, and kills it when the test ends. */
export function startNode(args, env, whenDone = onTestFinished, cwd = ROOT) {
  return watch(spawn(process.execPath, args, { env, cwd }), whenDone);
}

/** Collects a child's lines, and kills it when the test ends. */
export function watch(child, whenDone) {
  const out = [];
  const err = [];
  createInterface(child.stdout).on('line', (line) => out.push(line));
  createInterface(child.stderr).on('line', (line) => err.push(line));
  whenDone(() => void child.kill('SIGKILL'));
  const logs = () => err.filter((line) => line.startsWith('{')).map((line) => JSON.parse(line));
  return {
    child,
    out,
    err,
    logs,
    logged: (event, times = 1) => eventually(() => logs().filter((entry) => entry.event === event)[times - 1]),
    printed: (pattern) => eventually(() => out.find((line) => pattern.test(line))),
    exited: once(child, 'exit').then(([code]) => code),
    closed: once(child, 'close').then(([code]) => code),
  };
}

const LAMBDA_HOST = `
  import { createInterface } from 'node:readline';
  const { handler } = await import(process.argv[1]);
  for await (const line of createInterface(process.stdin)) {
    const answer = await handler(JSON.parse(line), { awsRequestId: 'r', getRemainingTimeInMillis: () => 3000 });
    console.error(JSON.stringify({ event: 'flushed' }));
    console.log(JSON.stringify({ answer }));
  }`;

/** The built bundle in a process of its own. Each call gives its answer, its log lines and its metrics. */
export function startLambda(env, whenDone, module = './dist/lambda/termination-policy/index.mjs') {
  const lambda = startNode(['--input-type=module', '--eval', LAMBDA_HOST, module], env, whenDone);
  return async (event) => {
    lambda.out.length = lambda.err.length = 0;
    lambda.child.stdin.write(`${JSON.stringify(event)}\n`);
    await Promise.all([lambda.printed(/^{"answer"/), lambda.logged('flushed')]);
    const lines = [...lambda.out, ...lambda.err].map((line) => JSON.parse(line));
    const logs = lines.filter((line) => line.level);
    const metrics = lines.filter((line) => line._aws);
    expect([logs.length, metrics.length]).toEqual([1, 1]);
    return { ...lines.find((line) => line.answer), log: logs[0], metrics: metrics[0] };
  };
}

/** Asks until a call has no fault, as Auto Scaling would: on a loaded machine a call may meet its deadline. */
export const untilSound = (invoke, event) =>
  eventually(async () => {
    const result = await invoke(event);
    return !result.log.fault && result;
  });
