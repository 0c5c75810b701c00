/** Something that a command has found and tells the operator of. */
export interface Finding {
  /** A fixed name to filter on. */
  readonly reason: string;
  readonly message: string;
  /** What to do about it, where the message does not say. */
  readonly fix?: string;
  /** Only `doctor` sets it. A fault puts jobs at risk, or stops scale-in. */
  readonly level?: 'fault' | 'warning';
  readonly instances?: readonly string[];
}

const atLevel =
  (level: Finding['level']) =>
  (reason: string, message: string, fix: string, instances?: readonly { readonly id: string }[]): Finding => ({
    level,
    reason,
    message,
    fix,
    instances: instances?.map(({ id }) => id),
  });

export const fault = atLevel('fault');
export const warning = atLevel('warning');
