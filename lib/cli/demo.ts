import type { Command } from 'commander';
import { command, EXIT, jsonOption, print } from './command.ts';
import { bundleOption, readFlag, STOP_SIGNALS } from './local-options.ts';

const INTERRUPTED = 130;
const INTRO = `Two groups get the same jobs and the same scale-in. The workers, the jobs and
the Lambda bundle are real; DynamoDB, SQS and Auto Scaling are local stand-ins.
`;

interface Flags {
  readonly bundle?: string;
  readonly timeLimit: string;
  readonly json?: boolean;
}

export function demoCommand(): Command {
  return command('demo', 'scale in under load, with idlefence and without; needs no AWS account', 'idlefence demo')
    .addOption(bundleOption())
    .option('--time-limit <duration>', 'give up after this long', '55s')
    .addOption(jsonOption())
    .action(demo);
}

async function demo({ bundle, timeLimit, json }: Flags): Promise<void> {
  const { durationSchema } = await import('../core/duration.ts');
  const timeLimitMs = await readFlag('--time-limit', timeLimit, durationSchema('1s', '1h'));
  const { stopOn } = await import('../host/signals.ts');
  const { draining: signal } = stopOn(STOP_SIGNALS);
  (await import('../local/environment.ts')).confineToLoopback();
  const { runDemo } = await import('../local/demo.ts');
  const { describeResult, liveView, plainView } = await import('../local/views.ts');

  const write = json ? console.error : console.log;
  const live = !json && process.stdout.isTTY && process.env.TERM !== 'dumb';
  const view = live ? liveView(process.stdout) : plainView(write);
  write(INTRO);
  try {
    const result = await runDemo({ bundle, timeLimitMs, signal, onFrame: view.show }).finally(view.close);
    print(json, result, describeResult(result));
    if (result.problems.length > 0) process.exitCode = EXIT.failed;
  } catch (error) {
    if (!signal.aborted) throw error;
    process.exitCode = INTERRUPTED;
  }
}
