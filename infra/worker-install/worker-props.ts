import type { Duration } from 'aws-cdk-lib';

/** The worker to install. Give `command` or `program`. */
export interface WorkerProps {
  /** Runs once for each job, with no shell and the message's body on its stdin, as under `idlefence run`. */
  readonly command?: readonly string[];
  /** Your own long-running worker, such as `['node-22', 'worker.mjs']` for a bundle that calls `runWorker`. */
  readonly program?: readonly string[];
  /** A local folder, which is copied to the worker's working directory. @default none */
  readonly files?: string;
  /** More variables for the worker and its jobs. They can be read in the launch template. @default none */
  readonly environment?: Readonly<Record<string, string>>;
  /** How many jobs run at once on an instance. @default 1 */
  readonly concurrency?: number;
  /** A job that runs for longer is aborted and retried. @default no limit */
  readonly jobTimeout?: Duration;
  /** How long an aborted job has to end. @default Duration.seconds(30) */
  readonly stopGrace?: Duration;
  /** The wait before a failed job's first retry. It doubles each time. @default Duration.seconds(10) */
  readonly retryDelay?: Duration;
  /** How long a message is hidden at first. @default the queue's visibility timeout, within 10 s to 15 min */
  readonly visibility?: Duration;
  /** The longest time between two heartbeats. @default Duration.seconds(20) */
  readonly heartbeat?: Duration;
  /** The length of a long poll. @default Duration.seconds(20) */
  readonly pollWait?: Duration;
  /** Labels for the policy's rules, such as `labelled`. @default none */
  readonly labels?: Readonly<Record<string, string>>;
  /** A shell command that ends whatever the runs named `$IDLEFENCE_RUN_PREFIX...` have left running. @default none */
  readonly cleanup?: string;
}
