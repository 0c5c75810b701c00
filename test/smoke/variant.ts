/** What differs between the smoke test's deploys of its one stack. */
export interface Variant {
  /** It is in the worker's files, and each job reports it. */
  readonly workerVersion: string;
  readonly terminationPolicy: boolean;
  /** Whether `scaling` and `replaceOutdated` are on. Without them the test sets the group's size itself. */
  readonly automatic: boolean;
}

export const ORIGINAL: Variant = { workerVersion: 'original', terminationPolicy: true, automatic: true };
export const CHANGED_WORKER: Variant = { ...ORIGINAL, workerVersion: 'changed' };
export const SIZED_BY_HAND: Variant = { ...CHANGED_WORKER, automatic: false };
export const WITHOUT_POLICY: Variant = { ...SIZED_BY_HAND, terminationPolicy: false };
