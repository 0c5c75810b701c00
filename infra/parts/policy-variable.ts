import type { CfnFunction, Function as LambdaFunction } from 'aws-cdk-lib/aws-lambda';
import type { Construct } from 'constructs';
import { POLICY_VARIABLE, type PolicyOptions, writePolicyVariable } from '../../lib/policy/settings.ts';
import { checkAtSynth, checked, refuse, rendered } from '../checks/synth.ts';

/** Lambda measures the variables as one JSON object. */
const LARGEST_ENVIRONMENT_BYTES = 4096;
/** Stands in for a value that is known only at deployment, such as the table's name. */
const LATE_VALUE = 'x'.repeat(128);
const TWO_SOURCES = `The fence sets ${POLICY_VARIABLE} from its props. Remove it from the handler's environment.`;

function environmentProblem(resource: CfnFunction, value: string): string | false {
  const { Variables = {} } = (rendered(resource).Properties?.Environment ?? {}) as {
    Variables?: Record<string, unknown>;
  };
  if (Variables[POLICY_VARIABLE] !== value) return TWO_SOURCES;
  const known = Object.entries(Variables).map(([name, text]) => [name, typeof text === 'string' ? text : LATE_VALUE]);
  const bytes = Buffer.byteLength(JSON.stringify(Object.fromEntries(known)));
  return (
    bytes > LARGEST_ENVIRONMENT_BYTES &&
    `With the policy's settings, the function's environment has about ${bytes} bytes, and Lambda allows ` +
      `${LARGEST_ENVIRONMENT_BYTES}. Give the long ones to createHandler, in a handler of your own.`
  );
}

/** Hands the policy's settings to its function, where `createHandler` reads them. */
export function setPolicyVariable(scope: Construct, handler: LambdaFunction, props: PolicyOptions): void {
  const { keep, prefer, budgets, cordons, strictZones, weights } = props;
  const options = { keep, prefer, budgets, cordons, strictZones, weights } satisfies Record<
    keyof PolicyOptions,
    unknown
  >;
  const value = checked(scope, () => writePolicyVariable(options));
  if (value === '{}') return;
  const resource = handler.node.defaultChild as CfnFunction;
  if (resource.stack.resolve(resource.environment)?.variables?.[POLICY_VARIABLE]) refuse(scope, TWO_SOURCES);
  handler.addEnvironment(POLICY_VARIABLE, value);
  checkAtSynth(scope, () => environmentProblem(resource, value));
}
