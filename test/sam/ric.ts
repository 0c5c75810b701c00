import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { listen } from '../../lib/local/servers/emulators.ts';

/**
 * One invocation under Lambda's own runtime client, through a Runtime API on loopback.
 * Resolves with the function's answer or error, or with nothing after a timeout.
 */
export async function invokeUnderRic(ric, { name, taskRoot, env, Handler, Runtime, Timeout, MemorySize }, event) {
  if (Runtime !== `nodejs${process.versions.node.split('.')[0]}.x`) {
    console.error(`Warning: the template asks for ${Runtime}, and this is Node ${process.versions.node}.`);
  }
  const { promise: reply, resolve } = Promise.withResolvers();
  let timer;
  const api = await listen(
    createServer(async (request, response) => {
      if (request.method === 'POST') {
        resolve(await text(request));
        return response.writeHead(202).end('{"status":"OK"}');
      }
      // The client asks for a second event at once, and is left to wait.
      if (timer) return;
      timer = setTimeout(resolve, Timeout * 1000);
      response.writeHead(200, {
        'content-type': 'application/json',
        'lambda-runtime-aws-request-id': randomUUID(),
        'lambda-runtime-deadline-ms': Date.now() + Timeout * 1000,
        'lambda-runtime-invoked-function-arn': `arn:aws:lambda:us-east-1:012345678912:function:${name}`,
      });
      response.end(JSON.stringify(event));
    }),
  );
  const runtime = spawn(process.execPath, [ric], {
    cwd: taskRoot,
    stdio: ['ignore', 2, 2],
    env: {
      ...env,
      _HANDLER: Handler,
      LAMBDA_TASK_ROOT: taskRoot,
      AWS_LAMBDA_RUNTIME_API: new URL(api.url).host,
      AWS_EXECUTION_ENV: `AWS_Lambda_${Runtime}`,
      AWS_LAMBDA_FUNCTION_NAME: name,
      AWS_LAMBDA_FUNCTION_VERSION: '$LATEST',
      AWS_LAMBDA_FUNCTION_MEMORY_SIZE: MemorySize,
      AWS_LAMBDA_LOG_GROUP_NAME: `aws/lambda/${name}`,
      AWS_LAMBDA_LOG_STREAM_NAME: '$LATEST',
    },
  });
  const exited = once(runtime, 'exit');
  const result = await Promise.race([
    reply,
    exited.then(([code, signal]) => JSON.stringify({ errorType: 'Runtime.ExitError', code, signal })),
  ]);
  clearTimeout(timer);
  runtime.kill('SIGKILL');
  await exited;
  await api.stop();
  return result;
}
