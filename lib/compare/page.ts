// Renders the comparison as one HTML file, with no script and nothing to fetch. `html` escapes every value put into it.
import { html, raw } from 'hono/html';
import { printable } from '../core/text.ts';
import { HOUR } from '../core/timing.ts';
import { type Markup, renderChart, sharedFrame } from './charts.ts';
import type { Comparison } from './comparison.ts';
import { STYLE } from './page-style.ts';
import type { Result } from './results.ts';
import type { Scenario } from './scenario.ts';
import { STRATEGY_TITLES } from './strategy.ts';
import { summarySentences } from './verdict.ts';
import { describeScenario, legendFor, plural, tableRows } from './wording.ts';

const SWATCH = 'M0 1h22v8H0z';
const keyFor = ({ scaling }: Scenario): Markup[] =>
  [
    ['billed', 'M0 5h22', 'billed instances'],
    ['desired', 'M0 5h22', scaling ? 'work' : 'desired capacity'],
    ['surplus', SWATCH, scaling ? 'waste' : 'surplus'],
    ['shade-0', SWATCH, 'idle'],
    ['shade-2', SWATCH, 'some slots run jobs'],
    ['shade-4', SWATCH, 'all do'],
    ['kill', 'M12 1l8 8m0-8l-8 8', 'jobs killed'],
  ].map(
    ([kind, path, text]) => html`<span><svg aria-hidden="true"><path class="${kind}" d="${path}"/></svg>${text}</span>`,
  );

function table(results: readonly Result[]): Markup {
  const [heads = [], ...rows] = tableRows(results);
  const body = results.map(({ strategy, jobsKilled, jobsRunTwice }, index) => {
    const [, killed, twice, ...cells] = rows[index] ?? [];
    return html`<tr class="${strategy}"><th scope="row">${STRATEGY_TITLES[strategy]}</th>
      <td class="${jobsKilled > 0 ? 'harm' : ''}">${killed}</td>
      <td class="${jobsRunTwice > 0 ? 'harm' : ''}">${twice}</td>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`;
  });
  return html`<div class="scroll"><table>
    <thead><tr>${heads.map((head) => html`<th scope="col">${head}</th>`)}</tr></thead><tbody>${body}</tbody>
  </table></div>`;
}

function section(scenario: Scenario, index: number, { results, traces, seeds }: Comparison): Markup {
  const own = traces.filter((one) => one.scenario === scenario.name);
  const frame = sharedFrame(
    own.map(({ trace }) => trace),
    scenario.slots,
  );
  const figures = own.map(({ strategy, trace }) => {
    const title = STRATEGY_TITLES[strategy];
    const killed = `${plural(trace.kills, 'job')} killed`;
    const surplus = `${(trace.excessMs / HOUR).toFixed(1)} ${scenario.scaling ? 'wasted' : 'surplus'} hours`;
    return html`<figure class="${strategy}">
      <figcaption><b>${title}</b>
        <p class="note"><span class="${trace.kills > 0 ? 'harm' : ''}">${killed}</span>, ${surplus}</p>
      </figcaption>
      ${renderChart(trace, frame, `${title}: ${killed}, ${surplus}`)}
    </figure>`;
  });
  return html`<section id="scenario-${index + 1}">
    <h2>${printable(scenario.name)}</h2>
    <p class="note">${describeScenario(scenario)}.</p>
    ${table(results.filter((result) => result.scenario === scenario.name))}
    <p class="key note"><b>Seed ${seeds[0]}, a row an instance</b>${keyFor(scenario)}</p>
    <div class="charts${scenario.scaling ? ' scaled' : ''}">${figures}</div>
  </section>`;
}

export async function renderPage(comparison: Comparison): Promise<string> {
  const { scenarios, results, seeds } = comparison;
  const links = scenarios.map(({ name }, index) => html`<a href="#scenario-${index + 1}">${printable(name)}</a>`);
  const page = await html`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Ways to scale, compared</title>
<style>${raw(STYLE)}</style>
<h1>Ways to scale, compared</h1>
<div class="verdict">${summarySentences(results).map((line) => html`<p>${printable(line)}</p>`)}</div>
<p class="note">Simulated, with the same jobs for every strategy. ${legendFor(scenarios, seeds.length).join(' ')}</p>
${scenarios.length > 1 ? html`<nav>${links}</nav>` : ''}
${scenarios.map((scenario, index) => section(scenario, index, comparison))}
</html>
`;
  return page.toString();
}
