import { accessSync, constants, statSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { range, sum } from 'd3-array';
import { createLogUpdate } from 'log-update';
import * as v from 'valibot';
import { type Comparison, compare, defaultSeedsFor } from '../../compare/comparison.ts';
import { renderPage } from '../../compare/page.ts';
import { totalByStrategy } from '../../compare/results.ts';
import { LIMITS, whole } from '../../compare/scenario.ts';
import { describeScenario, legendFor, plural, summarySentences, tableRows } from '../../compare/wording.ts';
import { checkedInstanceDays } from '../../compare/workload.ts';
import { messageOf, SettingError } from '../../core/errors.ts';
import { printable } from '../../core/text.ts';
import { columns } from '../../local/views.ts';
import { print } from '../command.ts';
import { readFlag } from '../local-options.ts';
import type { SimulateFlags } from '../simulate.ts';
import { scenariosOf } from './inputs.ts';
import { runOnThreads } from './threads.ts';

const DOCUMENTED_SEEDS = 30;

const readCount = (flag: string, text: string, least: number, most: number): Promise<number> =>
  readFlag(flag, text, v.pipe(v.string(), v.transform(Number), whole(least, most)));

/** Before the wait, not after it. */
function checkWritable(path: string): void {
  try {
    const existing = statSync(path, { throwIfNoEntry: false });
    if (path === '' || existing?.isDirectory()) throw new Error('It must name a file.');
    accessSync(existing ? path : dirname(path), constants.W_OK);
  } catch (cause) {
    throw new SettingError(`--html ${path} cannot be written: ${messageOf(cause)}`, { cause });
  }
}

/** Redrawn in place on a terminal, and a line for each tenth anywhere else. */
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
  const legend = [legendFor(seeds.length)];
  if (seeds.length < DOCUMENTED_SEEDS) {
    legend.push(`Few seeds give rough figures. The documented ones use --seeds ${DOCUMENTED_SEEDS}.`);
  }
  return [...tables, legend.join('\n'), summarySentences(results).join('\n')].join('\n\n');
}

export async function simulate(names: readonly string[], flags: SimulateFlags): Promise<void> {
  const { html, rules, json } = flags;
  const firstSeed = await readCount('--first-seed', flags.firstSeed, 1, 1_000_000);
  const seedCount = flags.seeds === undefined ? undefined : await readCount('--seeds', flags.seeds, 1, 1000);
  const slots = flags.slots === undefined ? undefined : await readCount('--slots', flags.slots, 1, LIMITS.slots);
  const scenarios = (await scenariosOf(names, flags)).map((scenario) => ({
    ...scenario,
    slots: slots ?? scenario.slots,
  }));
  const instanceDays = sum(scenarios, (scenario) => checkedInstanceDays(scenario, firstSeed));
  const seeds = range(firstSeed, firstSeed + (seedCount ?? defaultSeedsFor(instanceDays)));
  if (html !== false) checkWritable(html);

  const size = `${plural(scenarios.length, 'scenario')} and ${plural(seeds.length, 'seed')}`;
  console.error(printable(`Simulating ${size}${rules === undefined ? '' : `, with the rules in ${rules}`}.`));
  const { show, close } = progressView();
  const comparison = await compare(scenarios, seeds, (tasks) => runOnThreads(tasks, rules, show)).finally(close);
  const { results } = comparison;
  print(json, { seeds, results, totals: totalByStrategy(results) }, `\n${describe(comparison)}`);
  if (html === false) return;
  writeFileSync(html, await renderPage(comparison));
  console.error(printable(`\nThe timelines are in ${html}.`));
}
