import { accessSync, constants, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { range, sum } from 'd3-array';
import { createLogUpdate } from 'log-update';
import * as v from 'valibot';
import { type Comparison, compare, defaultSeedsFor } from '../../compare/comparison.ts';
import type { CsvConventions } from '../../compare/exports/cells.ts';
import { renderPage } from '../../compare/page.ts';
import { totalByStrategy } from '../../compare/results.ts';
import { savingsByScenario } from '../../compare/savings.ts';
import { LAUNCH_TIME, LIMITS, type Scenario } from '../../compare/scenario.ts';
import { summarySentences } from '../../compare/verdict.ts';
import { describeScenario, legendFor, plural, tableRows } from '../../compare/wording.ts';
import { checkedInstanceDays } from '../../compare/workload.ts';
import { messageOf, SettingError } from '../../core/errors.ts';
import { readSetting } from '../../core/settings.ts';
import { columns } from '../../local/views.ts';
import { readCount, readFlag } from '../input.ts';
import { print, tell } from '../output.ts';
import { scenariosOf } from '../simulate/inputs.ts';
import { runOnThreads } from '../simulate/threads.ts';

const ENOUGH_SEEDS = 10;

const PRICE = v.pipe(
  v.string(),
  v.regex(/^\$?(?=.*[1-9])\d{0,4}\.?\d{1,6}$/, 'must be the dollars that one instance costs an hour, such as 0.34'),
  v.transform((text) => Number(text.replace('$', ''))),
);

export interface SimulateFlags extends CsvConventions {
  readonly seeds?: string;
  readonly firstSeed: string;
  readonly slots?: string;
  readonly targetWait?: string;
  readonly launchTime?: string;
  readonly price?: string;
  readonly rules?: string;
  readonly html: string | false;
  readonly json?: boolean;
}

/** Fails before the simulation, so that minutes of work are not lost to a mistyped path. */
function checkWritable(path: string): void {
  try {
    const existing = statSync(path, { throwIfNoEntry: false });
    if (path === '' || existing?.isDirectory()) throw new Error('It must name a file.');
    accessSync(existing ? path : dirname(path), constants.W_OK);
  } catch (cause) {
    throw new SettingError(`--html ${path} cannot be written: ${messageOf(cause)}`, { cause });
  }
}

/** Shows a bar on a terminal, and anywhere else a line for each tenth that is done. */
function progressView(): { show(share: number): void; close(): void } {
  const redraw = process.stderr.isTTY ? createLogUpdate(process.stderr, { showCursor: true }) : undefined;
  let tenths = 0;
  return {
    show(share) {
      const percent = Math.round(share * 100);
      if (redraw) return redraw(`${'█'.repeat(Math.round(share * 40)).padEnd(40, '░')} ${percent}%`);
      if (Math.floor(percent / 10) <= tenths) return;
      tenths = Math.floor(percent / 10);
      console.error(`${tenths * 10}% done`);
    },
    close: () => redraw?.clear(),
  };
}

function describe({ scenarios, results, seeds }: Comparison): string {
  const tables = scenarios.map((scenario) => {
    const rows = tableRows(results.filter((result) => result.scenario === scenario.name));
    return `${scenario.name}\n${describeScenario(scenario)}.\n${columns(rows)}`;
  });
  const legend = legendFor(scenarios, seeds.length);
  if (seeds.length < ENOUGH_SEEDS)
    legend.push(`Few seeds give rough figures. --seeds ${ENOUGH_SEEDS} gives better ones.`);
  return [...tables, legend.join('\n'), summarySentences(results).join('\n')].join('\n\n');
}

const readIfGiven = (
  flag: string,
  text: string | undefined,
  schema: v.GenericSchema<string, number>,
): number | undefined => (text === undefined ? undefined : readFlag(flag, text, schema));

/** Lets the flags override what the scenarios say. */
function withFlags(scenarios: readonly Scenario[], flags: SimulateFlags): Scenario[] {
  const slots = flags.slots === undefined ? undefined : readCount('--slots', flags.slots, 1, LIMITS.slots);
  const targetWaitMs = readSetting('targetWait', flags.targetWait, process.env);
  const launchMs = readIfGiven('--launch-time', flags.launchTime, LAUNCH_TIME);
  if ((flags.targetWait ?? flags.price) !== undefined && !scenarios.some(({ scaling }) => scaling)) {
    throw new SettingError('--target-wait and --price need a CSV of jobs, or a scenario with scaling.');
  }
  return scenarios.map(({ scaling, ...scenario }) => ({
    ...scenario,
    slots: slots ?? scenario.slots,
    launchMs: launchMs ?? scenario.launchMs,
    scaling: scaling && { ...scaling, targetWaitMs: targetWaitMs ?? scaling.targetWaitMs },
  }));
}

export async function simulate(names: readonly string[], flags: SimulateFlags): Promise<void> {
  const { html, rules, json } = flags;
  const firstSeed = readCount('--first-seed', flags.firstSeed, 1, 1_000_000);
  const seedCount = flags.seeds === undefined ? undefined : readCount('--seeds', flags.seeds, 1, 1000);
  const price = readIfGiven('--price', flags.price, PRICE);
  const scenarios = withFlags(await scenariosOf(names, flags), flags);
  const instanceDays = sum(scenarios, (scenario) => checkedInstanceDays(scenario, firstSeed));
  const seeds = range(firstSeed, firstSeed + (seedCount ?? defaultSeedsFor(instanceDays)));
  if (html !== false) checkWritable(html);

  const size = `${plural(scenarios.length, 'scenario')} and ${plural(seeds.length, 'seed')}`;
  tell(`Simulating ${size}${rules === undefined ? '' : `, with the rules in ${rules}`}.`);
  const { show, close } = progressView();
  const comparison = await compare(scenarios, seeds, (tasks) => runOnThreads(tasks, rules, show), price).finally(close);
  const { results } = comparison;
  print(
    json,
    { seeds, results, totals: totalByStrategy(results), savings: savingsByScenario(results) },
    `\n${describe(comparison)}`,
  );
  if (html === false) return;
  writeFileSync(html, await renderPage(comparison));
  tell(`\nThe timelines are in ${html}.`);
}
