import { stripVTControlCharacters } from 'node:util';
import { describe, expect, test } from 'vitest';
import { listProblems } from '../../lib/local/demo.ts';
import { liveView } from '../../lib/local/views.ts';
import { finished, idlefence, usersOwnSettings } from '../support/cli.ts';
import { eventually } from '../support/processes.ts';

const PATIENT = ['demo', '--time-limit', '4m'];

describe('the demo', { concurrent: true, timeout: 300_000 }, () => {
  test("kills no job where the default policy does, and ignores its user's AWS settings", async ({
    onTestFinished,
  }) => {
    const { env, requests } = await usersOwnSettings(onTestFinished);
    const demo = idlefence([...PATIENT, '--json'], { env, whenDone: onTestFinished });
    expect(await demo.closed, demo.err.join('\n')).toBe(0);
    const result = JSON.parse(demo.out.join('\n'));
    const whole = { jobsSent: 12, jobsDone: 12, jobsLost: 0, jobsInQueue: 0, completed: true };
    expect(result).toMatchObject({ idlefence: { ...whole, jobsKilled: 0 }, default: whole, problems: [] });
    expect(result.idlefence.instancesTerminated).toBeGreaterThan(1);
    expect(result.default.jobsKilled).toBeGreaterThan(0);
    expect(demo.err.join('\n')).toMatch(/idlefence +SCALE_IN: \d wanted/);
    // Only the reconciler's log gives these lines.
    expect(demo.err.join('\n')).toMatch(
      /idlefence +Size 0 to 1\..*idlefence +Size 1 to [2-6]\..*idlefence +Size \d to 0\./s,
    );
    expect([requests, demo.family()]).toEqual([[], []]);
  });

  test('fails under a policy that gives away busy instances', async ({ onTestFinished }) => {
    const args = [...PATIENT, '--bundle', 'test/local/reckless-bundle.mjs'];
    const { status, out } = await finished(args, { whenDone: onTestFinished });
    expect(out).toMatch(/idlefence +i-\w+ +us-east-1. +terminated, KILLED job-\d+/);
    expect(out).toMatch(/Jobs killed +[1-9]/);
    expect(out).toMatch(/FAILED under idlefence\. Jobs killed: [1-9]/);
    expect([status, out.includes('\u001b')]).toEqual([1, false]);
  });

  test('fails when it runs out of time', async ({ onTestFinished }) => {
    const { status, out } = await finished(['demo', '--time-limit', '1s'], { whenDone: onTestFinished });
    expect([status, out]).toEqual([1, expect.stringContaining('not finished within the time limit')]);
  });

  test.runIf(process.platform === 'linux').for([
    ['SIGINT', 130],
    ['SIGKILL', null],
  ])('leaves no process behind after %s', async ([signal, status], { onTestFinished }) => {
    const demo = idlefence(PATIENT, { whenDone: onTestFinished });
    await demo.printed(/busy with/);
    expect(demo.family().length).toBeGreaterThan(4);
    demo.child.kill(signal);
    expect(await demo.exited).toBe(status);
    await eventually(() => demo.family().length === 0);
    expect(demo.err).toEqual([]);
  });
});

test('a lost job is a failure too', () => {
  expect(listProblems({ jobsKilled: 0, jobsLost: 1, completed: true })).toEqual(['Jobs lost: 1.']);
});

test('the live view shows each instance, and redraws in place', () => {
  let written = '';
  const view = liveView({ isTTY: true, columns: 80, rows: 24, write: (text) => (written += text) });
  const totals = { jobsSent: 2, jobsDone: 1, jobsKilled: 0, instancesTerminated: 0 };
  const show = (instance) =>
    view.show([{ name: 'idlefence', totals, notes: [], instances: [{ id: 'i-1', zone: 'a', ...instance }] }], 0);
  show({ state: 'busy', run: { job: 'job-2', seconds: 3, secondsDone: 1 } });
  expect(stripVTControlCharacters(written)).toMatch(/1\/2 jobs done.*\n +i-1 +a +busy with job-2 █░░/);
  written = '';
  show({ state: 'claimed' });
  expect(written).toContain('\u001b[2K');
  expect(stripVTControlCharacters(written).trim()).toBe('i-1  a  claimed');
});
