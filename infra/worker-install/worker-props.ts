import type { Duration } from 'aws-cdk-lib';
import type { Labels } from '../../lib/core/labels.ts';
import type { WorkerOptions } from '../../lib/core/settings.ts';
import type { FENCE_SETTINGS, WORKER_SETTINGS } from '../../lib/core/settings-table.ts';

type Table = typeof WORKER_SETTINGS;

/** The worker's settings that the table marks as props. A duration is a CDK `Duration`, and labels are a map. */
export type SettingProps = {
  readonly [Name in keyof Table as Table[Name] extends { prop: true } ? Name : never]?: Name extends 'labels'
    ? Labels
    : Table[Name] extends { placeholder: 'duration' }
      ? Duration
      : WorkerOptions[Name];
};

/** The worker to install. Give `command` or `program`. */
export interface WorkerProps extends SettingProps {
  /** Runs once for each job, with no shell and the message's body on its stdin, as under `idlefence run`. */
  readonly command?: readonly string[];
  /** Your own long-running worker, such as `['node-22', 'worker.mjs']` for a bundle that calls `runWorker`. */
  readonly program?: readonly string[];
  /** A local folder, which is copied to the worker's working directory. @default none */
  readonly files?: string;
  /** More variables for the worker and its jobs. They can be read in the launch template. @default none */
  readonly environment?: Readonly<Record<string, string>>;
}

/** The agent to install, which serves holds to programs that are not idlefence's worker. */
export interface AgentProps extends Pick<SettingProps, keyof SettingProps & keyof typeof FENCE_SETTINGS> {
  /** A local folder, which is copied to the agent's working directory, `/opt/idlefence`. @default none */
  readonly files?: string;
  /** More variables for the agent, such as `IDLEFENCE_ON_TERMINATE`. They can be read in the launch template. @default none */
  readonly environment?: Readonly<Record<string, string>>;
}
