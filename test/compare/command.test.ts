import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { scenariosOf } from '../../lib/cli/simulate/inputs.ts';
import { loadRules } from '../../lib/cli/simulate/rules.ts';
import { finished } from '../support/cli.ts';
import { ROOT } from '../support/processes.ts';
import { compared, DROP } from '../support/small-comparison.ts';

function folderWith(files, whenDone) {
  const folder = mkdtempSync(join(tmpdir(), 'idlefence-simulate-'));
  whenDone(() => rmSync(folder, { recursive: true }));
  for (const [name, content] of Object.entries(files)) writeFileSync(join(folder, name), content);
  return folder;
}

test('simulate prints a table and writes a page on which a name stays text', async ({ onTestFinished: whenDone }) => {
  const name = '<script>alert("x")</script>\u001b[2J';
  const cwd = folderWith({ 'own.json': JSON.stringify({ ...DROP, name }) }, whenDone);
  const { status, out, err } = await finished(['simulate', 'own.json', '--seeds', '1'], { whenDone, cwd });
  expect(status).toBe(0);
  expect(out).toMatch(
    /Strategy +Jobs killed +Run twice +Work lost +Surplus hours +Queue wait +To desired +API calls +API cost/,
  );
  expect(out).toMatch(/^ +idlefence +0 +0 +\d/m);
  expect(out).toContain('--seeds 10');
  expect(out).not.toContain('\u001b');
  expect(err).toContain('100% done');

  const page = readFileSync(join(cwd, 'idlefence-comparison.html'), 'utf8');
  expect(page).toContain('<h2>&lt;script&gt;alert(&quot;x&quot;)&lt;/script&gt;\\u001b[2J</h2>');
  expect(page).not.toMatch(/<script|<link|src=|url\(|https?:|NaN|undefined/);
  const charts = Object.fromEntries(
    [...page.matchAll(/<figure class="(.*?)">(.*?)<\/figure>/gs)].map(([, key, svg]) => [key, svg]),
  );
  expect(Object.keys(charts)).toHaveLength(7);
  expect(charts.default).toContain('class="kill"');
  expect(charts.idlefence).not.toContain('class="kill"');
});

test('--json gives what one thread would, but for the rules, which touch only idlefence', async ({
  onTestFinished: whenDone,
}) => {
  const rules = "console.log('loaded'); export const rules = { keep: [{ name: 'always', keep: () => true }] };";
  const cwd = folderWith({ 'own.json': JSON.stringify({ ...DROP, name: 'small' }), 'rules.mjs': rules }, whenDone);
  const flags = ['--json', '--no-html', '--seeds', '1', '--first-seed', '5', '--rules', 'rules.mjs'];
  const { out } = await finished(['simulate', 'own.json', ...flags], { whenDone, cwd });
  const results = Object.fromEntries(JSON.parse(out).results.map((result) => [result.strategy, result]));
  const plain = await compared(DROP, [5]);
  expect(results['protection-and-hook']).toEqual(plain['protection-and-hook']);
  expect(results.idlefence).toMatchObject({ jobsKilled: 0, surplusInstanceHours: 1.5, seedsAboveDesired: 1 });
  expect(existsSync(join(cwd, 'idlefence-comparison.html'))).toBe(false);
});

test('a CSV is compared with the peers that size their own fleets, at a price', async ({
  onTestFinished: whenDone,
}) => {
  const jobs =
    'state,submitted,duration\nDONE,2026-05-04 09:00,20m\nDONE,2026-05-04 09:05,10m\nRUNNING,2026-05-04 09:06,1m';
  const cwd = folderWith({ 'jobs.csv': jobs }, whenDone);
  const flags = [
    '--json',
    '--seeds',
    '1',
    '--slots',
    '2',
    '--price',
    '0.50',
    '--target-wait',
    '5m',
    '--launch-time',
    '1m',
  ];
  const { out, err } = await finished(['simulate', 'jobs.csv', ...flags], { whenDone, cwd });
  expect(err).toContain('jobs.csv: 2 jobs, from the columns "submitted", "duration". Left out: 1 row');
  const { results, savings } = JSON.parse(out);
  expect(results).toMatchObject(
    ['target-tracking', 'poll-and-idle', 'bin-packed', 'idlefence'].map((strategy) => ({
      strategy,
      jobsKilled: 0,
      workInstanceHours: 0.25,
      metTargetWait: true,
    })),
  );
  const [, polled, , ours] = results;
  expect(polled.dollarsAMonth).toBeCloseTo((polled.billedInstanceHours * 0.5 * 730 * 60) / 80, 1);
  expect(savings[0].netDollarsAMonth).toBeCloseTo(polled.dollarsAMonth - ours.dollarsAMonth, 2);
  const page = readFileSync(join(cwd, 'idlefence-comparison.html'), 'utf8');
  expect(page.match(/<figure/g)).toHaveLength(4);
  expect(page).not.toMatch(/NaN|undefined|null/);
});

test.for([
  [['--price', '0,34'], /--price must be the dollars that one instance costs an hour/],
  [['--target-wait', '30'], /--target-wait.* must be a number with a unit/],
  [['drops', '--price', '1'], /--price need a CSV of jobs, or a scenario with scaling/],
])('simulate %j is refused', async ([flags, cause], { onTestFinished: whenDone }) => {
  const { status, err } = await finished(['simulate', '--no-html', ...flags], { whenDone });
  expect(status).toBe(2);
  expect(err).toMatch(cause);
});

test('a page that cannot be written is refused before anything runs', async ({ onTestFinished: whenDone }) => {
  const cwd = folderWith({}, whenDone);
  const { status, err } = await finished(['simulate', '--html', 'absent/page.html'], { whenDone, cwd });
  expect(status).toBe(2);
  expect(err).toMatch(/^idlefence: --html absent\/page.html cannot be written/);
});

test('no name means the five workloads that scale, and the examples are read', async () => {
  expect((await scenariosOf([], {})).map(({ name }) => name)).toEqual([
    'scale-10m-1-slot',
    'scale-30m-4-slots',
    'scale-3h-4-slots',
    'scale-5m-batches',
    'scale-20m-16-slots',
  ]);
  const [csv, json] = await scenariosOf(
    ['jobs.csv', 'night-drop.json'].map((file) => join(ROOT, 'examples/simulate', file)),
    {},
  );
  expect(csv.jobs).toHaveLength(60);
  expect(csv).toMatchObject({ scaling: { targetWaitMs: 30_000 }, launchMs: 90_000 });
  expect(json.desired.map(({ capacity }) => capacity)).toEqual([18, 12]);
  await expect(scenariosOf(['daily'], {})).rejects.toThrow(/neither a file nor a built-in scenario: .*daily-cycle/);
});

test('a scenario finds its UTF-16 jobs beside itself, and rules may be JSON', async ({ onTestFinished: whenDone }) => {
  const files = {
    'own.json': '{ "jobs": "jobs.txt", /* a comment */ "slots": 2, }',
    'jobs.txt': Buffer.from('\ufeffsubmitted\tminutes\r\n2026-03-12 13:00\t2\r\n', 'utf16le'),
    'rules.json': '{ "cordons": false, "keep": [["minimumAge", "1h"]] }',
    'empty.mjs': 'export {};',
  };
  const folder = folderWith(files, whenDone);
  expect(await scenariosOf([join(folder, 'own.json')], {})).toMatchObject([
    { slots: 2, jobs: [{ at: 0, lengthMs: 120_000 }] },
  ]);
  expect(await loadRules(join(folder, 'rules.json'))).toMatchObject({
    cordons: false,
    keep: [{ recipe: ['minimumAge', '1h'] }],
  });
  await expect(loadRules(join(folder, 'empty.mjs'))).rejects.toThrow(/must export/);
});
