// What passes between the caller's thread, which runs the user's functions, and the thread that talks to AWS.

import type { Notice } from '../../core/notice.ts';
import type { Job, LogEntry } from '../../core/ports.ts';
import type { FenceSettings, WorkerSettings } from '../../core/settings.ts';
import type { AbortCause } from '../../worker/queue/job.ts';
import type { Report } from '../../worker/report.ts';

export type ThreadRole =
  | { readonly kind: 'worker'; readonly settings: WorkerSettings }
  | { readonly kind: 'fence'; readonly settings: FenceSettings; readonly slots?: number };

export type ThreadData = ThreadRole & { readonly holdId: string; readonly hasOnTerminate: boolean };

/** A function of the user's to call. */
export type ThreadTask =
  | { readonly kind: 'job'; readonly job: Job; readonly despiteDrain: boolean; readonly startBy: number }
  | { readonly kind: 'hold'; readonly ticket: number }
  | { readonly kind: 'on-terminate'; readonly notice: Notice };

export type TaskResult =
  | { readonly kind: 'returned' }
  | { readonly kind: 'declined' }
  | { readonly kind: 'threw'; readonly message: string; readonly stack?: string };

export type ToThread =
  | { readonly kind: 'drain' | 'abort-all' }
  | { readonly kind: 'hold'; readonly ticket: number }
  | { readonly kind: 'hand-over'; readonly run: number }
  | { readonly kind: 'report'; readonly run: number; readonly report: Report }
  | { readonly kind: 'result'; readonly run: number; readonly result: TaskResult };

/** Messages that only `createFence` gets. The first `state` shows that the thread has started. */
export type FenceNews =
  | { readonly kind: 'state'; readonly notice?: Notice }
  | { readonly kind: 'refused'; readonly ticket: number; readonly notice: Notice };

export type FromThread =
  | FenceNews
  | { readonly kind: 'run'; readonly run: number; readonly task: ThreadTask }
  | { readonly kind: 'notice'; readonly run: number; readonly notice: Notice }
  | { readonly kind: 'abort'; readonly run: number; readonly why: AbortCause }
  | { readonly kind: 'log'; readonly entry: LogEntry }
  | { readonly kind: 'stopped' }
  | { readonly kind: 'wrong-setting'; readonly message: string };
