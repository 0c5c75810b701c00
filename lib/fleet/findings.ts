import type { Advice } from './advice.ts';

export interface Finding extends Advice {
  /** A fault puts jobs at risk, or stops scale-in. */
  readonly level: 'fault' | 'warning';
  readonly instances?: readonly string[];
}

/** What the set-up is meant to be, where the group itself cannot tell. */
export interface Expected {
  readonly table: string;
  /** Whether the group is meant to have the termination policy. */
  readonly policy: boolean;
  readonly aliasArn?: string;
  /** A hook that is named must be there. */
  readonly hook?: string;
  readonly longestJobMs?: number;
  readonly centralProtection: boolean;
}

const finding =
  (level: Finding['level']) =>
  (reason: string, message: string, fix: string, instances?: readonly { readonly id: string }[]): Finding => ({
    level,
    reason,
    message,
    fix,
    instances: instances?.map(({ id }) => id),
  });

export const fault = finding('fault');
export const warning = finding('warning');
