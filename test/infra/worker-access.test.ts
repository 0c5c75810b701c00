import { expect, test } from 'vitest';
import { groupItemKey } from '../../lib/core/names.ts';
import { deploymentOf } from '../support/deployment.ts';
import { allows, arnIn } from '../support/iam.ts';
import { arnOf } from '../support/records.ts';
import { userStack } from '../support/stacks.ts';

test("an instance may read and write its own record and jobs' markers, and no other item", () => {
  const statements = deploymentOf(userStack({}).stack).statementsOf('WorkersInstanceRole');
  const may = (action, ...keys) =>
    allows(statements, {
      action: `dynamodb:${action}`,
      resource: arnIn('dynamodb', 'table/FenceTable'),
      context: { 'dynamodb:LeadingKeys': keys, 'ec2:SourceInstanceARN': arnOf('i-1') },
    });
  const keys = [
    arnOf('i-1'),
    'job:an-id',
    arnOf('i-2'),
    groupItemKey({ region: 'us-east-1', accountId: '1' }, 'workers'),
  ];
  for (const action of ['BatchGetItem', 'PutItem']) {
    expect(keys.map((key) => may(action, key))).toEqual([true, true, false, false]);
  }
  expect([may('BatchGetItem', 'job:an-id', arnOf('i-2')), may('DeleteItem', 'job:an-id')]).toEqual([false, false]);
});
