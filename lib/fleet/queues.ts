// SQS, as the scaler sees it. Every call ends by itself, and fails with a `ServiceError`.
//
// Besides what the reconciler always needs, scaling takes these rights:
//
//   autoscaling:SetDesiredCapacity                  on the group
//   sqs:GetQueueAttributes                          on each queue of jobs
//   sqs:SendMessage                                 on the queue of ticks
//   sqs:ReceiveMessage, DeleteMessage and
//   GetQueueAttributes                              on the queue of ticks, for Lambda's event source mapping
//
// The queue of ticks is a standard queue that triggers the reconciler with no batching window. A tick is worthless after
// a minute, so the queue needs only the shortest retention that outlasts a tick's delay, and no dead-letter queue.

export interface QueueDepth {
  /** The messages that are visible. */
  readonly waiting: number;
  /** The messages that have been received and not deleted: running jobs, and failed ones that wait for a retry. */
  readonly inFlight: number;
  /** The messages that were sent with a delay, and have not been visible yet. */
  readonly delayed: number;
}

export interface ScalingQueues {
  depth(queueUrl: string): Promise<QueueDepth>;
  /** Sends up to ten messages in one request. */
  send(queueUrl: string, messages: readonly { readonly body: string; readonly delayMs: number }[]): Promise<void>;
}
