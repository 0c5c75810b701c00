// What the fence needs of the outside world: a table with conditional writes, and a machine that can be examined.
import type { IndexRange } from './index-keys.ts';
import type { Hold, Holder, InstanceRecord, Reading } from './record.ts';

/** The most keys in one `get`. */
export const READ_BATCH = 100;

export interface IndexPage {
  readonly entries: readonly { readonly arn: string; readonly position: string }[];
  readonly more: boolean;
}

/** The DynamoDB table. Every call ends by itself, and fails with a `ServiceError`. */
export interface Store {
  /** A consistent read of distinct keys. The readings come in the order of the keys. */
  get(arns: readonly string[], signal?: AbortSignal): Promise<Reading[]>;
  /**
   * Stores `next` if the stored revision is `expected`, and says whether it did. `undefined` expects no record.
   * Rule 3: a repeat that meets its own revision has succeeded.
   */
  swap(next: InstanceRecord, expected: string | undefined, signal?: AbortSignal): Promise<boolean>;
  /** Removes the record if it is at this revision, and says whether it is gone. */
  remove(arn: string, expected: string, signal?: AbortSignal): Promise<boolean>;
  /** Reads the index, which may be stale, in order of position. */
  list(range: IndexRange, limit: number, signal?: AbortSignal): Promise<IndexPage>;
}

/** The machine that a worker runs on. */
export interface Host {
  /** Names this process and the process groups of its running jobs. */
  describe(): Omit<Holder, 'source' | 'needsCleanup'>;
  /** What can be proved about the processes behind another worker's hold. `left-running` means that only its owner has ended. */
  examine(holdId: string, hold: Hold): 'rebooted' | 'ended' | 'running' | 'left-running' | 'out-of-sight';
  /** Whether the hold is for work that this process is a part of, and so lasts until it has ended. */
  isParentHold(holdId: string, hold: Hold, now: number): boolean;
}
