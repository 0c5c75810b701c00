// CloudFormation knows a resource by its logical id, which follows its path. A renamed fence keeps the ids that matter.
import { type CfnResource, Names } from 'aws-cdk-lib';
import { Construct } from 'constructs';
import { refuse, resourcesIn } from '../checks/synth.ts';

/**
 * The resources that keep their ids: the table, which workers use; the hook, whose name cannot be taken twice; and the
 * function that the group names.
 */
const KEPT = /^(Table\/Resource|Reconciler\/Hook|Policy\/(Permission|Function\/(IdleFenceAlias\/)?Resource))$/;

/** The logical id that the CDK gives a resource at this path in a stack. */
function logicalIdAt(path: readonly string[]): string {
  const root = new Construct(undefined as never, '');
  return Names.uniqueId(path.reduce((scope, id) => new Construct(scope, id), root));
}

export function keepLogicalIds(fence: Construct, formerPath: string): void {
  if (typeof formerPath !== 'string' || formerPath.split('/').includes('')) {
    refuse(
      fence,
      "formerPath must be the fence's former path without the stack's name, such as 'Fence' or 'Video/Fence'.",
    );
  }
  const relativePath = (resource: CfnResource): string => resource.node.path.slice(fence.node.path.length + 1);
  for (const resource of resourcesIn(fence).filter((one) => KEPT.test(relativePath(one)))) {
    resource.overrideLogicalId(logicalIdAt(`${formerPath}/${relativePath(resource)}`.split('/')));
  }
}
