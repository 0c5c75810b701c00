// How fleets are shown: redrawn in place on a terminal, and a line for each change anywhere else.
import { styleText } from 'node:util';
import { createLogUpdate } from 'log-update';
import { getBorderCharacters, table } from 'table';
import { printable } from '../core/text.ts';
import { SECOND } from '../core/timing.ts';
import type { DemoResult, SideName, SideResult, SideView } from './demo.ts';
import type { LocalInstance } from './fleet.ts';

export interface DemoView {
  show(sides: readonly SideView[], elapsedMs: number): void;
  close(): void;
}

const TITLES: Record<SideName, string> = { idlefence: 'With idlefence', default: 'With the default policy' };
const COLOURS = {
  launching: 'dim',
  idle: 'green',
  busy: 'yellow',
  cordoned: 'magenta',
  claimed: 'cyan',
  terminated: 'dim',
} as const;
const LIVE_NOTES = 2;

export function columns(rows: readonly (readonly string[])[]): string {
  const layout = { border: getBorderCharacters('void'), columnDefault: { paddingLeft: 2, paddingRight: 0 } };
  return table(rows, { ...layout, drawHorizontalLine: () => false }).replace(/\s+$/gm, '');
}

function describeState({ state, run }: LocalInstance): string {
  if (!run) return state;
  return state === 'terminated' ? `terminated, KILLED ${run.job}` : `${state} with ${run.job}`;
}

/** Gives a line for each instance whose state is not what it was at the last call. */
export function stateChanges(): (instances: readonly LocalInstance[]) => string[] {
  const last = new Map<string, string>();
  return (instances) =>
    instances.flatMap((instance) => {
      const line = `${instance.id}  ${instance.zone}  ${describeState(instance)}`;
      if (last.get(instance.id) === line) return [];
      last.set(instance.id, line);
      return [line];
    });
}

export function plainView(write: (line: string) => void): DemoView {
  const changes = stateChanges();
  const notesShown = new Map<SideName, number>();
  return {
    show(sides, elapsedMs) {
      const time = `${(elapsedMs / SECOND).toFixed(1)}s`.padStart(6);
      for (const { name, notes, instances } of sides) {
        const lines = [...notes.slice(notesShown.get(name)), ...changes(instances)];
        notesShown.set(name, notes.length);
        for (const line of lines) write(printable(`${time}  ${name.padEnd(9)}  ${line}`));
      }
    },
    close() {},
  };
}

function liveRow(instance: LocalInstance): string {
  const { id, zone, state, run } = instance;
  const bar = run ? ` ${'█'.repeat(run.secondsDone)}${'░'.repeat(run.seconds - run.secondsDone)}` : '';
  const colour = run && state === 'terminated' ? 'red' : COLOURS[state];
  return `  ${id}  ${zone}  ${styleText(colour, printable(describeState(instance)) + bar)}`;
}

function livePanel({ name, instances, totals, notes }: SideView): string {
  const { jobsSent, jobsDone, jobsKilled, instancesTerminated } = totals;
  const counts = `${jobsDone}/${jobsSent} jobs done, ${jobsKilled} killed, ${instancesTerminated} instances terminated`;
  const latest = notes.slice(-LIVE_NOTES).map((note) => `  > ${printable(note)}`);
  return [`${styleText('bold', TITLES[name])}: ${counts}`, ...instances.map(liveRow), ...latest].join('\n');
}

export function liveView(terminal: NodeJS.WriteStream): DemoView {
  // With the cursor left showing, a demo that is killed leaves the terminal as it found it.
  const redraw = createLogUpdate(terminal, { showCursor: true });
  return { show: (sides) => redraw(sides.map(livePanel).join('\n\n')), close: () => redraw.done() };
}

export function describeResult(result: DemoResult): string {
  const row = (label: string, key: keyof SideResult): string[] => [
    label,
    `${result.idlefence[key]}`,
    `${result.default[key]}`,
  ];
  const totals = columns([
    ['', 'idlefence', 'default policy'],
    row('Jobs sent', 'jobsSent'),
    row('Jobs done', 'jobsDone'),
    row('Jobs killed', 'jobsKilled'),
    row('Jobs lost', 'jobsLost'),
    row('Seconds of work thrown away', 'secondsWasted'),
    row('Instances terminated', 'instancesTerminated'),
  ]);
  const verdict =
    result.problems.length > 0
      ? `FAILED under idlefence. ${result.problems.join(' ')}`
      : `idlefence grew the fleet from zero, took it back to zero and killed no job. The demo took ${result.seconds} s.`;
  return `\n${totals}\n\n${verdict}`;
}
