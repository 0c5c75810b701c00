// Finds the policies' functions in synthesized templates.
import { readFileSync } from 'node:fs';
import { basename } from 'node:path';
import * as v from 'valibot';
import { messageOf, SettingError } from '../../core/errors.ts';
import { TABLE_VARIABLES } from '../containers.ts';

export interface PolicyFunction {
  /** The name by which SAM knows it. */
  readonly name: string;
  /** A path. */
  readonly template: string;
}

const VARIABLES = Object.values(TABLE_VARIABLES);

/** The template of an empty stack has no resources. */
const templateSchema = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({ Resources: v.optional(v.record(v.string(), v.unknown()), {}) }),
);

/** SAM drops the variables that a function does not declare, and the call would then go to the real DynamoDB. */
const policySchema = v.object({
  Type: v.literal('AWS::Lambda::Function'),
  Metadata: v.object({ SamResourceId: v.string(), 'aws:asset:path': v.optional(v.string()) }),
  Properties: v.object({ Environment: v.object({ Variables: v.object(v.entriesFromList(VARIABLES, v.unknown())) }) }),
});

function resourcesIn(template: string): unknown[] {
  try {
    return Object.values(v.parse(templateSchema, readFileSync(template, 'utf8')).Resources);
  } catch (cause) {
    throw new SettingError(`${template} is no template from \`cdk synth\`: ${messageOf(cause)}`, { cause });
  }
}

/** Every fence's policy in these templates, or only those named `wanted`. */
export function findPolicies(templates: readonly string[], wanted?: string): PolicyFunction[] {
  const policies = templates.flatMap((template) =>
    resourcesIn(template)
      .filter((resource) => v.is(policySchema, resource))
      .map(({ Metadata }) => ({ template, name: Metadata.SamResourceId, code: Metadata['aws:asset:path'] })),
  );
  if (policies.length === 0) {
    const where = templates.map((template) => basename(template)).join(', ') || 'the app';
    throw new SettingError(
      `There is no fence in ${where}: no function with a SamResourceId declares ${VARIABLES.join(' and ')}.`,
    );
  }
  const chosen = policies.filter(({ name }) => wanted === undefined || name === wanted);
  if (chosen.length === 0) {
    const names = [...new Set(policies.map(({ name }) => name))];
    throw new SettingError(`Give --function one of these policies: ${names.join(', ')}.`);
  }
  return chosen.map(({ name, template, code }) => {
    if (code) return { name, template };
    throw new SettingError(
      `${basename(template)} does not say where the code of ${name} is. SAM needs an asset, and a template from \`cdk synth\`.`,
    );
  });
}
