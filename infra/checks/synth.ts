// Helpers for checks at synth: they refuse or warn, and show what the template will say.
import { Annotations, CfnResource, type Duration, Stack } from 'aws-cdk-lib';
import type { IConstruct } from 'constructs';
import { SettingError } from '../../lib/core/errors.ts';

export function refuse(scope: IConstruct, problem: string): never {
  throw new SettingError(`${scope.node.path}: ${problem}`);
}

/** Returns the milliseconds of the prop `name`, and refuses one that is not known until deployment. */
export function durationMs(scope: IConstruct, name: string, duration: Duration): number {
  if (typeof duration?.toMilliseconds !== 'function' || duration.isUnresolved()) {
    refuse(scope, `${name} must be a Duration that is known at synth, such as Duration.minutes(5).`);
  }
  return duration.toMilliseconds();
}

/** Runs one of the worker's own checks, and says which construct it was about. */
export function checked<Result>(scope: IConstruct, check: () => Result): Result {
  try {
    return check();
  } catch (error) {
    if (error instanceof SettingError) refuse(scope, error.message);
    throw error;
  }
}

/**
 * Runs a check at synth, for settings that can change after the construct is made. `check` returns the problem, if
 * there is one.
 */
export function checkAtSynth(scope: IConstruct, check: () => string | false | undefined): void {
  scope.node.addValidation({ validate: () => [check()].filter((problem) => typeof problem === 'string') });
}

/** Like `checkAtSynth`, for what is allowed but unwise. A user acknowledges the warning by `idlefence:` and its `id`. */
export function warnAtSynth(scope: IConstruct, id: string, check: () => string | false | undefined): void {
  checkAtSynth(scope, () => {
    const warning = check();
    if (warning) Annotations.of(scope).addWarningV2(`idlefence:${id}`, warning);
    return false;
  });
}

export function resourcesIn(scope: IConstruct): CfnResource[] {
  return scope.node.findAll().filter(CfnResource.isCfnResource);
}

export interface RenderedResource {
  readonly Properties?: Readonly<Record<string, unknown>>;
  readonly UpdatePolicy?: Readonly<Record<string, Readonly<Record<string, unknown>> | undefined>>;
  readonly DeletionPolicy?: string;
}

/** The resource as it will be deployed. No public property of the CDK's shows what `addOverride` has changed. */
export function rendered(resource: CfnResource): RenderedResource {
  const fragment = (resource as unknown as { _toCloudFormation(): unknown })._toCloudFormation();
  return Object.values<RenderedResource>(Stack.of(resource).resolve(fragment).Resources ?? {})[0] ?? {};
}

export function refersTo(from: CfnResource, to: CfnResource): boolean {
  if (from.stack !== to.stack) return false;
  return JSON.stringify(rendered(from).Properties ?? {}).includes(`"${to.stack.resolve(to.logicalId)}"`);
}

/** The resources of this type, such as `AWS::AutoScaling::WarmPool`, that refer to the given one. */
export function attachedTo(resource: CfnResource, type: string): CfnResource[] {
  return resourcesIn(resource.stack).filter((other) => other.cfnResourceType === type && refersTo(other, resource));
}
