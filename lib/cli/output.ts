// What a command prints, and its exit status. Text from outside is escaped here, so that it cannot steer a terminal.
import { printable } from '../core/text.ts';

export const EXIT = { failed: 1, wrongInput: 2, timedOut: 3, interrupted: 130 } as const;

/** Prints progress or a remark on stderr, which keeps it out of the result. */
export const tell = (text: string): void => console.error(printable(text));

/** Prints the result on stdout: as JSON with `--json`, and otherwise as `text`. */
export function print(json: boolean | undefined, result: unknown, text: string): void {
  console.log(printable(json ? JSON.stringify(result) : text));
}

/** Whether stdout is a terminal on which a view can be redrawn in place. */
export const canRedraw = (): boolean => process.stdout.isTTY && process.env.TERM !== 'dumb';

const IDS_SHOWN = 10;

export function someOf(ids: readonly string[]): string {
  const more = ids.length > IDS_SHOWN ? ` and ${ids.length - IDS_SHOWN} more (--json lists all)` : '';
  return `${ids.slice(0, IDS_SHOWN).join(', ')}${more}`;
}
