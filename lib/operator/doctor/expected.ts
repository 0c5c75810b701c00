/** What the set-up is meant to be. The group itself cannot say whether something is missing on purpose. */
export interface Expected {
  readonly table: string;
  /** Whether the group is meant to have the termination policy. */
  readonly policy: boolean;
  readonly aliasArn?: string;
  /** If a hook is named here, its absence is a fault and not just a warning. */
  readonly hook?: string;
  readonly longestJobMs?: number;
  readonly centralProtection: boolean;
}
