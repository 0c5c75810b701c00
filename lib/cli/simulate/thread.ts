// Runs the trials that it is sent, one at a time.
import { Console } from 'node:console';
import { parentPort, workerData } from 'node:worker_threads';
import { reportTrial, type Task, type TrialReport } from '../../compare/comparison.ts';
import { runTrial } from '../../compare/trial.ts';
import { loadRules } from './rules.ts';

/** The share of the trial that is done, until its finding is. */
export type ThreadMessage = number | TrialReport;

// What a rule logs must not end up inside the results.
globalThis.console = new Console(process.stderr);

const tell = (message: ThreadMessage): void => parentPort?.postMessage(message);
const rules = await loadRules(workerData as string | undefined);
parentPort?.on('message', async (task: Task) => tell(reportTrial(task, await runTrial(task, rules, tell))));
