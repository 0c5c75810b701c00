// `local send`, `local capacity` and the others that steer a running local fleet from another terminal.
import { text } from 'node:stream/consumers';
import { durationSchema } from '../../core/duration.ts';
import { SettingError } from '../../core/errors.ts';
import { type Control, sendControl } from '../../local/controls.ts';
import { runningFleetIn } from '../../local/fleet-folder.ts';
import { checkInstanceIds, MOST_INSTANCES, readCount, readFlag } from '../input.ts';
import { print } from '../output.ts';

export interface ControlFlags {
  readonly dir: string;
  readonly json?: boolean;
  readonly count?: string;
  readonly in?: string;
}

const MOST_COPIES = 1000;

async function readControl(action: Control['action'], words: readonly string[], flags: ControlFlags): Promise<Control> {
  const [first = ''] = words;
  if (action === 'new-version') return { action };
  if (action === 'capacity') return { action, count: readCount('The capacity', first, 0, MOST_INSTANCES) };
  if (action === 'send') {
    const copies = readCount('--count', flags.count ?? '1', 1, MOST_COPIES);
    const bodies = await Promise.all(words.map((word) => (word === '-' ? text(process.stdin) : word)));
    if (bodies.includes('')) throw new SettingError("A job's body cannot be empty, since SQS takes no empty message.");
    return { action, bodies: Array<string[]>(copies).fill(bodies).flat() };
  }
  checkInstanceIds([first]);
  if (action !== 'spot') return { action, id: first };
  return { action, id: first, inMs: readFlag('--in', flags.in ?? '', durationSchema('1s', '2m')) };
}

export async function control(action: Control['action'], words: readonly string[], flags: ControlFlags): Promise<void> {
  const url = runningFleetIn(flags.dir)?.controls;
  if (!url) {
    throw new SettingError(
      `No local fleet is running in ${flags.dir}. Start one with \`idlefence local -- CMD\`, or check --dir.`,
    );
  }
  const result = await sendControl(url, await readControl(action, words, flags));
  print(flags.json, result, result.message);
}
