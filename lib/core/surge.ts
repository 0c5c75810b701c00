// A surge is how much capacity a roll-out may run beyond the group's own: a count such as `3`, or a share such as `25%`.
import * as v from 'valibot';

export type Surge = number | `${number}` | `${number}%`;

export const DEFAULT_SURGE = '25%';

const PROBLEM = 'must be a count such as 3, or a percentage from 1% to 100%';

/** It takes a number too, and gives the surge as text, which is how it is stored. */
export const surgeSchema = v.pipe(
  v.union([v.number(), v.string()], PROBLEM),
  v.transform((given) => String(given).trim()),
  v.regex(/^([1-9]\d{0,5}|([1-9]\d?|100)%)$/, PROBLEM),
) as v.GenericSchema<string, string>;

/** The surge in units of the desired capacity. A percentage is rounded up. */
export function surgeCapacity(surge: string, desiredCapacity: number): number {
  const amount = Number.parseInt(surge, 10);
  return surge.endsWith('%') ? Math.ceil((amount * desiredCapacity) / 100) : amount;
}
