/** What differs between the smoke test's deploys of its one stack. */
export interface Variant {
  /** It is in the worker's files, and each job reports it. */
  readonly workerVersion: string;
  readonly terminationPolicy: boolean;
}

export const ORIGINAL: Variant = { workerVersion: 'original', terminationPolicy: true };
export const CHANGED_WORKER: Variant = { ...ORIGINAL, workerVersion: 'changed' };
export const WITHOUT_POLICY: Variant = { ...CHANGED_WORKER, terminationPolicy: false };
