import { RemovalPolicy } from 'aws-cdk-lib';
import { AttributeType, BillingMode, type ITable, ProjectionType, Table } from 'aws-cdk-lib/aws-dynamodb';
import { Grant, type IGrantable } from 'aws-cdk-lib/aws-iam';
import type { Construct } from 'constructs';
import { TABLE } from '../../lib/core/names.ts';

const text = (name: string): { name: string; type: AttributeType } => ({ name, type: AttributeType.STRING });

/** Records describe only running instances, so the table goes with the stack. */
export function recordsTable(scope: Construct, id: string): Table {
  const table = new Table(scope, id, {
    partitionKey: text(TABLE.key),
    billingMode: BillingMode.PAY_PER_REQUEST,
    timeToLiveAttribute: TABLE.ttlAttribute,
    removalPolicy: RemovalPolicy.DESTROY,
  });
  table.addGlobalSecondaryIndex({
    indexName: TABLE.index.name,
    partitionKey: text(TABLE.index.partitionKey),
    sortKey: text(TABLE.index.sortKey),
    projectionType: ProjectionType[TABLE.index.projection],
  });
  return table;
}

/** Grants what the store's `get` and `swap` need. */
export function grantSwap(
  table: ITable,
  grantee: IGrantable,
  conditions?: Record<string, Record<string, unknown>>,
): Grant {
  table.encryptionKey?.grantDecrypt(grantee);
  const actions = ['dynamodb:BatchGetItem', 'dynamodb:PutItem'];
  return Grant.addToPrincipal({ grantee, actions, resourceArns: [table.tableArn], conditions });
}

/** Grants what the store's `list` needs. */
export function grantList(table: ITable, grantee: IGrantable): Grant {
  const resourceArns = [`${table.tableArn}/index/${TABLE.index.name}`];
  return Grant.addToPrincipal({ grantee, actions: ['dynamodb:Query'], resourceArns });
}
