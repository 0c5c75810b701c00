// How a group's pause is put into words, wherever it is shown.
import { oneLine } from '../core/text.ts';
import type { Pause } from '../fence/record.ts';
import { adviceFor } from './advice.ts';
import type { Finding } from './findings.ts';

const toSecond = (time: number): string => new Date(time).toISOString().replace(/\.\d+Z$/, 'Z');

/** Continues a sentence that ends in "paused". */
export function describePause({ at, until, reason }: Pause): string {
  const end = until === undefined ? 'with no expiry' : `until ${toSecond(until)}`;
  return `since ${toSecond(at)}, ${end}.${reason ? ` Reason: "${oneLine(reason)}".` : ''}`;
}

export function pauseFinding(pause: Pause): Finding & { readonly fix: string } {
  return { ...adviceFor('paused'), message: `The group has been paused ${describePause(pause)}` };
}
