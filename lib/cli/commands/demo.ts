import { durationSchema } from '../../core/duration.ts';
import { stopOn } from '../../host/signals.ts';
import { runDemo } from '../../local/demo.ts';
import { confineToLoopback } from '../../local/environment.ts';
import { describeResult, liveView, plainView } from '../../local/views.ts';
import { readFlag, STOP_SIGNALS } from '../input.ts';
import { canRedraw, EXIT, print } from '../output.ts';

const INTRO = `Two groups get the same jobs, grow from zero and shrink again. idlefence sizes one.
The other asks for an instance for each job, and has the default termination policy.
The workers, the jobs and the Lambda bundles are real. DynamoDB, SQS and Auto Scaling
are local stand-ins, and the reconciler is called twice a second, not every 10 s.
`;

export interface DemoFlags {
  readonly bundle?: string;
  readonly timeLimit: string;
  readonly json?: boolean;
}

export async function demo({ bundle, timeLimit, json }: DemoFlags): Promise<void> {
  const timeLimitMs = readFlag('--time-limit', timeLimit, durationSchema('1s', '1h'));
  const { draining: signal } = stopOn(STOP_SIGNALS);
  confineToLoopback();

  const write = json ? console.error : console.log;
  const live = !json && canRedraw();
  const view = live ? liveView(process.stdout) : plainView(write);
  write(INTRO);
  try {
    const result = await runDemo({ bundle, timeLimitMs, signal, onFrame: view.show }).finally(view.close);
    print(json, result, describeResult(result));
    if (result.problems.length > 0) process.exitCode = EXIT.failed;
  } catch (error) {
    if (!signal.aborted) throw error;
    process.exitCode = EXIT.interrupted;
  }
}
