import { Stack } from 'aws-cdk-lib';
import type { ITable } from 'aws-cdk-lib/aws-dynamodb';
import { type Grant, type IGrantable, Role } from 'aws-cdk-lib/aws-iam';
import type { IQueue } from 'aws-cdk-lib/aws-sqs';
import type { Construct } from 'constructs';
import { instanceArn } from '../../lib/core/names.ts';
import { MARKER_PREFIX } from '../../lib/fence/record.ts';
import { checkAtSynth } from '../checks/synth.ts';
import { grantSwap } from './records-table.ts';

/**
 * Which records a worker may read and write. `own` works only with an instance profile's credentials.
 * `any-instance` is for task roles, assumed roles and access keys.
 */
export type RecordAccess = 'own' | 'any-instance';

// biome-ignore lint/suspicious/noTemplateCurlyInString: IAM fills it in.
const OWN_ARN = '${ec2:SourceInstanceARN}';
const KEYS = 'dynamodb:LeadingKeys';

export function grantRecords(scope: Construct, table: ITable, grantee: IGrantable, access: RecordAccess): Grant {
  const stack = Stack.of(scope);
  // ForAllValues alone is also true of a request that names no key.
  const namesKeys = { Null: { [KEYS]: 'false' } };
  // Whichever worker receives a long job's continuation reads its marker, and takes it over if the job has died.
  const markers = grantSwap(table, grantee, {
    ...namesKeys,
    'ForAllValues:StringLike': { [KEYS]: [`${MARKER_PREFIX}*`] },
  });
  if (access === 'any-instance') {
    const anyInstance = instanceArn(
      { partition: stack.partition, region: stack.region, accountId: stack.account },
      '*',
    );
    return grantSwap(table, grantee, { ...namesKeys, 'ForAllValues:StringLike': { [KEYS]: [anyInstance] } }).combine(
      markers,
    );
  }
  const role = grantee.grantPrincipal;
  if (role instanceof Role) {
    checkAtSynth(
      scope,
      () =>
        !JSON.stringify(Stack.of(role).resolve(role.assumeRolePolicy)).includes('"ec2.') &&
        `${role.node.path} is not a role for EC2 instances, so IAM cannot tell which record is its own. ` +
          "Set recordAccess: 'any-instance'.",
    );
  }
  return grantSwap(table, grantee, { ...namesKeys, 'ForAllValues:StringEquals': { [KEYS]: [OWN_ARN] } }).combine(
    markers,
  );
}

export function grantQueue(queue: IQueue, grantee: IGrantable): Grant {
  // A worker sends a copy of a message to keep it out of the dead-letter queue, or to continue a long job. In a FIFO
  // queue that would break the order.
  const resends = !queue.fifo;
  queue.encryptionMasterKey?.grant(grantee, 'kms:Decrypt', ...(resends ? ['kms:GenerateDataKey'] : []));
  return queue.grant(
    grantee,
    'sqs:ReceiveMessage',
    'sqs:ChangeMessageVisibility',
    'sqs:DeleteMessage',
    'sqs:GetQueueAttributes',
    ...(resends ? ['sqs:SendMessage'] : []),
  );
}
