import { readFileSync } from 'node:fs';
import * as v from 'valibot';
import { messageOf, SettingError } from '../../lib/core/errors.ts';

const resource = v.object({
  Type: v.string(),
  Metadata: v.optional(v.record(v.string(), v.unknown()), {}),
  Properties: v.optional(v.record(v.string(), v.unknown()), {}),
});
const schema = v.pipe(v.string(), v.parseJson(), v.object({ Resources: v.record(v.string(), resource) }));
const withVariables = v.object({ Environment: v.object({ Variables: v.record(v.string(), v.unknown()) }) });

function resourcesIn(template: string): v.InferOutput<typeof resource>[] {
  try {
    return Object.values(v.parse(schema, readFileSync(template, 'utf8')).Resources);
  } catch (cause) {
    throw new SettingError(`${template} is no template from \`cdk synth\`: ${messageOf(cause)}`, { cause });
  }
}

/**
 * The name by which SAM knows the policy's function.
 * @param variables SAM drops those that the function does not declare, and the call would then go to the real DynamoDB.
 */
export function policyIn(template: string, variables: readonly string[], wanted?: string): string {
  const policies = resourcesIn(template).filter(
    ({ Type, Metadata, Properties }) =>
      Type === 'AWS::Lambda::Function' &&
      Metadata.SamResourceId !== undefined &&
      v.is(withVariables, Properties) &&
      variables.every((name) => name in Properties.Environment.Variables),
  );
  const names = policies.map(({ Metadata }) => String(Metadata.SamResourceId));
  if (names.length === 0) {
    throw new SettingError(
      `${template} has no fence: no function with a SamResourceId declares ${variables.join(' and ')}.`,
    );
  }
  const name = wanted ?? (names.length === 1 ? names[0] : undefined);
  const policy = policies[names.indexOf(name ?? '')];
  if (!name || !policy) throw new SettingError(`Give --function one of the template's policies: ${names.join(', ')}.`);
  if (!policy.Metadata['aws:asset:path']) {
    throw new SettingError(`${template} does not say where the code of ${name} is. Make it with \`cdk synth\`.`);
  }
  return name;
}
