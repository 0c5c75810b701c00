import { createServer } from 'node:http';
import { ONE_CORE_MB, PREBUILT_POLICY } from '../../core/deployment.ts';
import { type LocalServer, listen } from './emulators.ts';

/** The server reads this object at each request, so a change to it shows at once. */
export interface FunctionDescription {
  readonly arn: string;
  readonly variables: Readonly<Record<string, string>>;
  /** @default as the construct sets them */
  readonly description?: string;
  readonly memoryMb?: number;
  readonly timeoutSeconds?: number;
  /** The statements of its resource policy. */
  readonly statements: readonly object[];
}

export const invokeGrant = (arn: string, roleArn: string): object => ({
  Effect: 'Allow',
  Principal: { AWS: roleArn },
  Action: 'lambda:InvokeFunction',
  Resource: arn,
});

/** Serves Lambda's GetFunctionConfiguration and GetPolicy for one function. It cannot invoke the function. */
export function startFunctionServer(described: FunctionDescription): Promise<LocalServer> {
  return listen(
    createServer(({ url = '' }, response) => {
      const {
        arn,
        variables,
        statements,
        description = PREBUILT_POLICY,
        memoryMb = ONE_CORE_MB,
        timeoutSeconds = 5,
      } = described;
      const size = { MemorySize: memoryMb, Timeout: timeoutSeconds };
      const path = `/2015-03-31/functions/${encodeURIComponent(arn)}`;
      const pages = new Map<string, object | undefined>([
        [
          `${path}/configuration`,
          {
            FunctionArn: arn,
            Description: description,
            State: 'Active',
            ...size,
            Environment: { Variables: variables },
          },
        ],
        [`${path}/policy`, statements.length > 0 ? { Policy: JSON.stringify({ Statement: statements }) } : undefined],
      ]);
      const page = pages.get(url);
      response.writeHead(page ? 200 : 404, page ? {} : { 'x-amzn-errortype': 'ResourceNotFoundException' });
      response.end(JSON.stringify(page ?? { Message: 'The resource you requested does not exist.' }));
    }),
  );
}
