import { GetFunctionConfigurationCommand, GetPolicyCommand, LambdaClient } from '@aws-sdk/client-lambda';
import * as v from 'valibot';
import type { Functions } from '../core/deployment.ts';
import { ServiceError } from '../core/errors.ts';
import { SECOND } from '../core/timing.ts';
import { call, errorName } from './call.ts';
import { connections } from './connections.ts';

const TIMEOUT_MS = 15 * SECOND;

/** IAM writes a list of one as the item itself. */
const oneOrMany = <Item>(item: v.GenericSchema<unknown, Item>) =>
  v.pipe(
    v.optional(v.unknown(), []),
    v.transform((given) => [given].flat()),
    v.array(item),
  );

const statementSchema = v.object({
  Effect: v.string(),
  Principal: v.optional(v.union([v.string(), v.object({ AWS: oneOrMany(v.string()) })])),
  Action: oneOrMany(v.string()),
  Condition: v.optional(v.unknown()),
});
const policySchema = v.pipe(v.string(), v.parseJson(), v.object({ Statement: oneOrMany(statementSchema) }));

export function functions(): Functions {
  const client = new LambdaClient(connections());
  return {
    async describe(FunctionName) {
      const what = `lambda:GetFunctionConfiguration on ${FunctionName}`;
      const command = new GetFunctionConfigurationCommand({ FunctionName });
      const {
        Description: description,
        Environment,
        MemorySize = 0,
        Timeout = 0,
      } = await call(what, TIMEOUT_MS, (options) => client.send(command, options));
      // If the caller may not use the KMS key of the variables, Lambda reports that inside a successful reply.
      if (Environment?.Error) throw new ServiceError('denied', `${what} failed: ${Environment.Error.Message}`);
      return {
        description,
        variables: Environment?.Variables ?? {},
        memoryMb: MemorySize,
        timeoutMs: Timeout * SECOND,
      };
    },

    statements: (FunctionName) =>
      call(`lambda:GetPolicy on ${FunctionName}`, TIMEOUT_MS, async (options) => {
        try {
          const { Policy } = await client.send(new GetPolicyCommand({ FunctionName }), options);
          return v.parse(policySchema, Policy).Statement.map(({ Effect, Principal, Action, Condition }) => ({
            allows: Effect === 'Allow',
            principals: typeof Principal === 'string' ? [Principal] : (Principal?.AWS ?? []),
            actions: Action,
            conditional: Condition !== undefined,
          }));
        } catch (error) {
          if (errorName(error) === 'ResourceNotFoundException') return [];
          throw error;
        }
      }),
  };
}
