// Pieces of text that `status`, `explain` and `doctor` share.
import ms from 'ms';
import { SECOND } from '../core/timing.ts';

/** A length of time in its largest unit, such as `3h`. */
export const span = (lengthMs: number): string => (lengthMs < SECOND ? '0s' : ms(lengthMs));

/** Leaves out the items whose condition did not hold. */
export const present = (items: readonly (string | false | undefined)[]): string[] =>
  items.filter((item) => typeof item === 'string');

/** What the user types to run this program. In a clone, `idlefence` is not on the PATH. */
export const ownCommand = (): string =>
  process.env.npm_lifecycle_event === 'idlefence' ? 'npm run -s idlefence --' : 'idlefence';
