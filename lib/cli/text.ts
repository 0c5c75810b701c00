// Pieces of text that `status`, `explain` and `doctor` share.
import ms from 'ms';
import { SECOND } from '../core/timing.ts';

/** A length of time in its largest unit, such as `3h`. */
export const span = (lengthMs: number): string => (lengthMs < SECOND ? '0s' : ms(lengthMs));

/** Leaves out the items whose condition did not hold. */
export const present = (items: readonly (string | false | undefined)[]): string[] =>
  items.filter((item) => typeof item === 'string');
