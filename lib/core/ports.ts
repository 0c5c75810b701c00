// The queue, instance metadata and the log, as the worker sees them. Every call ends by itself, and fails with a
// `ServiceError`. The table is in fence/ports.ts, and Auto Scaling in fleet/auto-scaling.ts.

export interface MessageAttribute {
  /** `String`, `Number` or `Binary`, with any custom suffix. */
  readonly type: string;
  readonly value: string | Uint8Array;
}

/** One SQS message, as a handler sees it. */
export interface Job {
  readonly id: string;
  readonly body: string;
  /** The name of the queue that it came from, such as `urgent` or `frames.fifo`. */
  readonly queue: string;
  /** How often the message has been received, this time and hand-backs included. */
  readonly attempt: number;
  /** Epoch milliseconds. */
  readonly sentAt: number;
  /** The message group, in a FIFO or fair queue. */
  readonly groupId?: string;
  readonly attributes: Readonly<Record<string, MessageAttribute>>;
  /** The X-Ray trace header, if the sender set one. */
  readonly traceHeader?: string;
}

/** What a worker writes on its copy of a message, so that the copy counts as the same job. */
export interface CopyNote extends Pick<Job, 'id' | 'sentAt'> {
  /** The attempts that were made before the copy was sent. */
  readonly attempts: number;
  /** The copy stands in for a job that may still be running. The job's marker says whether it is. */
  readonly continuation?: {
    readonly generation: number;
    /** The marker's revision when the copy was sent. A running job changes it every minute. */
    readonly seen?: string;
    /** That revision had already stood for a whole wait. */
    readonly overdue?: boolean;
  };
}

export interface Message {
  /** Its id, attempt and time are those of this very message, even if that is a copy of another. */
  readonly job: Job;
  readonly note?: CopyNote;
  readonly receipt: string;
}

export interface QueueFacts {
  readonly fifo: boolean;
  readonly visibilityMs: number;
  /** SQS deletes a message this long after it was sent, even in mid-job. */
  readonly retentionMs: number;
  /** The receives after which a message goes to the dead-letter queue, if there is one. */
  readonly maxReceives?: number;
}

export interface Queue {
  describe(): Promise<QueueFacts>;
  /** This takes no signal, since an abandoned long poll can still take a message, which would then stay hidden. */
  receive(request: {
    readonly max: number;
    readonly waitMs: number;
    readonly visibilityMs: number;
  }): Promise<Message[]>;
  /** `lost` means that the receipt is no longer valid, and `capped` that SQS will not hide the message for that long. */
  hide(message: Message, forMs: number): Promise<'hidden' | 'lost' | 'capped'>;
  delete(message: Message): Promise<void>;
  /** Sends the same job as a new message, with its `note` if it has one. A FIFO queue cannot do this. */
  resend(message: Message, delayMs: number): Promise<void>;
}

export interface Metadata {
  /** The state that Auto Scaling is moving this instance to, or `undefined` if none is published. */
  targetState(): Promise<string | undefined>;
  /** Only a Spot instance has this. */
  spot?(): Promise<SpotNotices>;
}

/** The times are in epoch milliseconds. Each is absent until EC2 has given that notice. */
export interface SpotNotices {
  /** When the instance will be stopped or terminated. */
  readonly interruptionAt?: number;
  /** When EC2 recommended moving off it. */
  readonly rebalanceAt?: number;
}

/** What an instance asks of Auto Scaling for itself. `false` means that it is in no state for that, which may pass. */
export interface SelfProtection {
  set(protectedFromScaleIn: boolean): Promise<boolean>;
  readonly hook?: { extend(): Promise<boolean>; complete(): Promise<boolean> };
}

export interface LogEntry {
  readonly level: 'info' | 'warn' | 'error';
  /** A fixed name to filter on, such as `job-failed`. */
  readonly event: string;
  readonly message: string;
  readonly [detail: string]: unknown;
}

export type Log = (entry: LogEntry) => void;
