import { type CfnResource, CustomResource, Duration, Lazy, Stack } from 'aws-cdk-lib';
import type { CfnAutoScalingGroup } from 'aws-cdk-lib/aws-autoscaling';
import type { ITable } from 'aws-cdk-lib/aws-dynamodb';
import { PolicyStatement, type PolicyStatementProps } from 'aws-cdk-lib/aws-iam';
import type { Function as LambdaFunction } from 'aws-cdk-lib/aws-lambda';
import type { RetentionDays } from 'aws-cdk-lib/aws-logs';
import { Construct, type IConstruct } from 'constructs';
import { envName } from '../../lib/core/spelling.ts';
import type { DeploymentProperties } from '../../lib/custom-resources/deployment.ts';
import { groupIn, launchText, replacesInstances } from '../checks/group-checks.ts';
import { prebuiltFunction } from '../prebuilt-function.ts';
import { madeBy, stackGroups } from './own-resources.ts';
import type { PolicyFunction } from './policy-function.ts';
import type { Reconciler } from './reconciler.ts';
import type { Safeguards } from './safeguards.ts';

export interface DeploymentProps {
  readonly groupName: string;
  readonly safeguards: Safeguards;
  /** The table, if this fence created it. */
  readonly table?: ITable;
  readonly policy: PolicyFunction;
  readonly reconciler: Reconciler;
  readonly logRetention?: RetentionDays;
}

const logicalIdFor = (construct: IConstruct): string => (construct.node.defaultChild as CfnResource).logicalId;

/**
 * Whether the user's group already retains instances. This avoids `rendered`, which would freeze the group's lazy lists
 * before the app has added to them.
 */
function isRetaining(group: CfnAutoScalingGroup): boolean {
  return JSON.stringify(group.stack.resolve(group.instanceLifecyclePolicy) ?? {}).includes('"retain"');
}

/**
 * Custom resources that make it safe to add, rename and remove a fence. Their checks need to know what is deployed, so
 * they cannot run at synth.
 */
export class Deployment extends Construct {
  readonly #handler: LambdaFunction;

  constructor(scope: Construct, id: string, props: DeploymentProps) {
    super(scope, id);
    const { groupName, safeguards, table, policy, reconciler, logRetention } = props;
    const group = groupIn(Stack.of(this), groupName);
    const description = 'Refuses unsafe stack updates, and sets and takes back what the fence needs of its group';
    const options = { description, memorySize: 256, timeout: Duration.minutes(5) };
    this.#handler = prebuiltFunction(this, 'deployment', options, logRetention);
    for (const statement of this.#statements(groupName, group))
      this.#handler.addToRolePolicy(new PolicyStatement(statement));

    const namesTable = (text: string): boolean =>
      text.includes(envName('table')) ||
      (table !== undefined && text.includes(Stack.of(this).resolve(logicalIdFor(table))));
    const check = this.#add('Check', 'Custom::IdleFenceUpdateCheck', {
      ...(group ? { GroupLogicalId: group.logicalId } : { GroupName: groupName }),
      KeptLogicalIds: [policy.permission.logicalId, ...(table ? [logicalIdFor(table)] : [])],
      ReplacesInstances: Lazy.uncachedString({
        produce: () => `${group !== undefined && replacesInstances(group) && namesTable(launchText(group))}`,
      }),
    });
    // If the check fails, these are left untouched, and so is a group that waits for the permission.
    for (const part of [table, policy.permission, reconciler]) part?.node.addDependency(check);
    if (safeguards.shadow) return;

    const removal = this.#add('PolicyRemoval', 'Custom::IdleFencePolicyRemoval', {
      GroupName: groupName,
      GroupLogicalId: group?.logicalId,
      AliasArn: policy.alias.functionArn,
      AliasLogicalId: logicalIdFor(policy.alias),
    });
    // A removal that is refused must leave the whole fence working.
    removal.node.addDependency(policy.permission, reconciler);
    if (safeguards.hook?.retains) this.#retain(groupName, group, reconciler);
  }

  /**
   * Has the group retain an instance whose hook times out. If the user had already set that, it stays when the fence is
   * removed, and the reconciler leaves retained instances alone.
   */
  #retain(groupName: string, group: CfnAutoScalingGroup | undefined, reconciler: Reconciler): void {
    const keepRetained = envName('keepRetained');
    if (group && isRetaining(group)) {
      reconciler.function.addEnvironment(keepRetained, 'true');
      return;
    }
    const retention = this.#add('Retention', 'Custom::IdleFenceRetention', {
      GroupName: groupName,
      InTemplate: group && 'true',
    });
    if (group) group.addPropertyOverride('InstanceLifecyclePolicy.RetentionTriggers.TerminateHookAbandon', 'retain');
    else reconciler.function.addEnvironment(keepRetained, retention.getAttString('WasFound'));
    reconciler.node.findChild('Hook').node.addDependency(retention);
  }

  #add<Type extends keyof DeploymentProperties>(
    id: string,
    resourceType: Type,
    properties: DeploymentProperties[Type],
  ): CustomResource {
    const serviceToken = this.#handler.functionArn;
    return new CustomResource(this, id, {
      resourceType,
      serviceToken,
      serviceTimeout: Duration.minutes(6),
      properties,
    });
  }

  /** The function's permissions. None may refer to a group of this stack, because that group waits for the check. */
  #statements(groupName: string, group: CfnAutoScalingGroup | undefined): PolicyStatementProps[] {
    const stack = Stack.of(this);
    const named = stack.formatArn({
      service: 'autoscaling',
      resource: `autoScalingGroup:*:autoScalingGroupName/${groupName}`,
    });
    return [
      {
        actions: ['DescribeStacks', 'DescribeStackResource', 'GetTemplate', 'ListStackResources'].map(
          (action) => `cloudformation:${action}`,
        ),
        resources: [stack.stackId],
      },
      { actions: ['lambda:GetFunctionConfiguration'], ...madeBy(stack, 'lambda', 'function:*') },
      {
        actions: ['AutoScalingGroups', 'InstanceRefreshes', 'LifecycleHooks'].map(
          (what) => `autoscaling:Describe${what}`,
        ),
        resources: ['*'],
      },
      // Shadow mode needs this too, since the deploy that turns it on undoes the retention.
      { actions: ['autoscaling:UpdateAutoScalingGroup'], ...(group ? stackGroups(stack) : { resources: [named] }) },
    ];
  }
}
