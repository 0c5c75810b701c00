// Draws one trial as SVG: billed against desired capacity, above a timeline of the instances and their jobs.
import { max, min, range } from 'd3-array';
import { type ScaleLinear, scaleLinear } from 'd3-scale';
import { html } from 'hono/html';
import { HOUR, MINUTE } from '../core/timing.ts';
import type { Span } from './measure.ts';
import type { Row, Trace } from './trace.ts';

export type Markup = ReturnType<typeof html>;
type Scale = ScaleLinear<number, number>;

/** The axes that all charts of one scenario share, so that they can be compared by eye. */
export interface Frame extends Span {
  readonly zero: number;
  readonly capacity: readonly [number, number];
  readonly rows: number;
  readonly slots: number;
}

const [LEFT, RIGHT, WIDTH] = [30, 392, 400];
const [CAPACITY_TOP, CAPACITY_BOTTOM, ROWS_TOP, ROWS_BOTTOM, HEIGHT] = [8, 84, 98, 288, 306];
const SHADES = 4;

const rounded = (value: number): number => Math.round(value * 10) / 10;
const box = (x: number, y: number, width: number, height: number): string =>
  `M${rounded(x)} ${rounded(y)}h${rounded(width)}v${rounded(height)}h${-rounded(width)}z`;

export function sharedFrame(traces: readonly Trace[], slots: number): Frame {
  const { from, to } = traces[0] as Trace;
  const shownMs = Math.min(
    to - from,
    Math.max(10 * MINUTE, 1.15 * ((max(traces, (one) => one.settledAt) ?? to) - from)),
  );
  const sizes = traces.flatMap(({ levels }) => levels.flatMap(({ billed, desired }) => [billed, desired]));
  return {
    zero: from,
    from: Math.max(0, from - shownMs / 10),
    to: from + shownMs,
    capacity: [Math.max(0, (min(sizes) ?? 0) - 2), (max(sizes) ?? 0) + 1],
    rows: max(traces, ({ rows }) => rows.length) ?? 1,
    slots,
  };
}

function capacityChart({ levels }: Trace, frame: Frame, x: Scale): Markup {
  const y = scaleLinear(frame.capacity, [CAPACITY_BOTTOM, CAPACITY_TOP]).nice(3);
  const shown = levels.filter(({ from, to }) => to > frame.from && from < frame.to);
  const line = (key: 'billed' | 'desired'): string =>
    `M${LEFT} ${rounded(y(shown[0]?.[key] ?? 0))}${shown.map((level) => `V${rounded(y(level[key]))}H${rounded(x(level.to))}`).join('')}`;
  const surplus = shown
    .filter(({ billed, desired }) => billed > desired)
    .map(({ from, to, billed, desired }) => box(x(from), y(billed), x(to) - x(from), y(desired) - y(billed)));
  const grid = y
    .ticks(3)
    .filter(Number.isInteger)
    .map(
      (tick) => html`<path class="grid" d="M${LEFT} ${rounded(y(tick))}H${RIGHT}"/>
      <text x="${LEFT - 5}" y="${rounded(y(tick) + 3)}" text-anchor="end">${tick}</text>`,
    );
  return html`${grid}<path class="surplus" d="${surplus.join('')}"/>
    <path class="billed" d="${line('billed')}"/><path class="desired" d="${line('desired')}"/>`;
}

/**
 * Returns how busy an instance is at each pixel. Drawing that, and not each job, keeps the page small however many jobs
 * ran.
 */
function busyShades({ runs }: Row, slots: number, x: Scale): number[] {
  const busy = new Array<number>(RIGHT).fill(0);
  for (const run of runs) {
    const [from, to] = [x(run.from), x(run.to)];
    for (let unit = Math.floor(from); unit < to; unit++) {
      busy[unit] = (busy[unit] ?? 0) + Math.min(to, unit + 1) - Math.max(from, unit);
    }
  }
  return busy.map((jobs) => (jobs > 0 ? Math.max(1, Math.round((jobs / slots) * SHADES)) : 0));
}

function timeline({ rows }: Trace, frame: Frame, x: Scale): Markup {
  const pitch = (ROWS_BOTTOM - ROWS_TOP) / frame.rows;
  const paths = range(SHADES + 1).map((): string[] => []);
  const kills = new Set<string>();
  for (const [index, row] of rows.entries()) {
    const top = ROWS_TOP + index * pitch;
    const bar = (shade: number, from: number, to: number): void =>
      void paths[shade]?.push(box(from, top, to - from, pitch * 0.85));
    for (const life of row.lives) bar(0, x(life.from), x(life.to));
    const shades = busyShades(row, frame.slots, x);
    const edges = range(LEFT, RIGHT + 1).filter((unit) => shades[unit] !== shades[unit - 1]);
    for (const [position, edge] of edges.entries()) {
      if (shades[edge]) bar(shades[edge], edge, edges[position + 1] ?? RIGHT);
    }
    for (const { killed, to } of row.runs) {
      if (killed) kills.add(`M${rounded(x(to) - 2)} ${rounded(top + pitch / 2 - 2)}l4 4m0-4l-4 4`);
    }
  }
  return html`${paths.map((path, shade) => html`<path class="shade-${shade}" d="${path.join('')}"/>`)}
    ${[...kills].map((path) => html`<path class="kill" d="${path}"/>`)}`;
}

function timeAxis({ zero, to }: Frame, x: Scale): Markup[] {
  const [unit, unitMs] = to - zero > 3 * HOUR ? ['h', HOUR] : ['min', MINUTE];
  return scaleLinear([0, ((to - zero) * 0.97) / unitMs], [0, 1])
    .ticks(5)
    .map((tick) => ({ tick, at: rounded(x(zero + tick * unitMs)) }))
    .map(
      ({ tick, at }) => html`<path class="grid" d="M${at} ${CAPACITY_TOP}V${ROWS_BOTTOM + 3}"/>
        <text x="${at}" y="${HEIGHT - 4}" text-anchor="middle">${tick} ${unit}</text>`,
    );
}

export function renderChart(trace: Trace, frame: Frame, label: string): Markup {
  const x = scaleLinear([frame.from, frame.to], [LEFT, RIGHT]).clamp(true);
  const middle = (ROWS_TOP + ROWS_BOTTOM) / 2;
  return html`<svg viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img" aria-label="${label}">
    ${timeAxis(frame, x)}${capacityChart(trace, frame, x)}${timeline(trace, frame, x)}
    <text transform="translate(${LEFT - 9} ${middle}) rotate(-90)" text-anchor="middle">
      ${trace.rows.length < trace.allRows ? `${trace.rows.length} of ` : ''}${trace.allRows} instances
    </text>
  </svg>`;
}
