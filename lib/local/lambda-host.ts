// The program of one Lambda sandbox: it loads a bundle, and runs the invocations that its parent sends.
import { randomUUID } from 'node:crypto';
import { pathToFileURL } from 'node:url';
import type { Context } from 'aws-lambda';
import { messageOf } from '../core/errors.ts';

export interface HostRequest {
  readonly event: unknown;
  readonly functionArn: string;
  readonly timeoutMs: number;
}

export interface HostReply {
  readonly answer?: unknown;
  /** What the bundle threw, as it loaded or as it ran. */
  readonly error?: string;
  readonly output: string;
}

// Output is sent along with the answer, because through a pipe it could arrive after the answer.
let output = '';
for (const stream of [process.stdout, process.stderr]) {
  stream.write = (chunk: string | Uint8Array): boolean => {
    output += Buffer.from(chunk).toString();
    return true;
  };
}

const loading = import(pathToFileURL(process.argv[2] ?? '').href);
// A bundle that does not load is reported by each invocation.
loading.catch(() => {});

async function invoke({ event, functionArn, timeoutMs }: HostRequest): Promise<unknown> {
  const { handler } = await loading;
  if (typeof handler !== 'function') throw new Error('The bundle exports no function named "handler".');
  const functionName = functionArn.split(':')[6] ?? '';
  const dueAt = Date.now() + timeoutMs;
  const context: Omit<Context, 'done' | 'fail' | 'succeed'> = {
    awsRequestId: randomUUID(),
    callbackWaitsForEmptyEventLoop: false,
    functionName,
    functionVersion: '$LATEST',
    invokedFunctionArn: functionArn,
    logGroupName: `/aws/lambda/${functionName}`,
    logStreamName: 'local',
    memoryLimitInMB: '1024',
    getRemainingTimeInMillis: () => dueAt - Date.now(),
  };
  return handler(event, context);
}

process.on('disconnect', () => process.exit());
process.on('message', async (request: HostRequest) => {
  const result = await invoke(request).then(
    (answer) => ({ answer: answer ?? null }),
    (error: unknown) => ({ error: messageOf(error) }),
  );
  process.send?.({ ...result, output } satisfies HostReply);
  output = '';
});
