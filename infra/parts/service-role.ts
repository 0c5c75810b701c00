import { CustomResource, Duration, Stack, Token } from 'aws-cdk-lib';
import { PolicyStatement } from 'aws-cdk-lib/aws-iam';
import type { RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Construct } from 'constructs';
import {
  SCALING_SERVICE,
  type ServiceRoleProperties,
  serviceRoleName,
} from '../../lib/custom-resources/service-role.ts';
import { refuse } from '../checks/synth.ts';
import { prebuiltFunction } from '../prebuilt-function.ts';

/** A suffix can have what is left of the 64 characters of a role's name. */
const SUFFIX = /^[\w+=,.@-]{1,35}$/;

/**
 * Auto Scaling's service-linked role, made if it is missing. A new account has none until its first group, which is too
 * late for the permission, and CloudFormation's own resource type fails where the role exists.
 */
export class ServiceRole extends Construct {
  readonly roleArn: string;

  constructor(scope: Construct, id: string, suffix?: string, logRetention?: RetentionDays) {
    super(scope, id);
    if (suffix !== undefined && !Token.isUnresolved(suffix) && !SUFFIX.test(suffix)) {
      refuse(
        scope,
        `serviceLinkedRoleSuffix is ${JSON.stringify(suffix)}. Give what follows "${serviceRoleName('')}" in the ` +
          "role's name: 1 to 35 letters, digits and _+=,.@-",
      );
    }
    const iamArn = (resourceName: string): string =>
      Stack.of(this).formatArn({ service: 'iam', region: '', resource: 'role', resourceName });
    this.roleArn = iamArn(`aws-service-role/${SCALING_SERVICE}/${serviceRoleName(suffix)}`);

    const description = "Creates Auto Scaling's service-linked role if the account lacks it";
    const handler = prebuiltFunction(this, 'service-role', { description, timeout: Duration.minutes(3) }, logRetention);
    handler.addToRolePolicy(
      new PolicyStatement({ actions: ['iam:CreateServiceLinkedRole'], resources: [this.roleArn] }),
    );
    // IAM authorizes `GetRole` on a missing role by an ARN without its path.
    const names = [this.roleArn, iamArn(serviceRoleName(suffix))];
    handler.addToRolePolicy(new PolicyStatement({ actions: ['iam:GetRole'], resources: names }));
    new CustomResource(this, 'Ensure', {
      resourceType: 'Custom::IdleFenceServiceRole',
      serviceToken: handler.functionArn,
      serviceTimeout: Duration.minutes(5),
      properties: { Suffix: suffix } satisfies ServiceRoleProperties,
    });
  }
}
