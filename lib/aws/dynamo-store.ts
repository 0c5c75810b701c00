import {
  type AttributeValue,
  BatchGetItemCommand,
  DeleteItemCommand,
  DynamoDBClient,
  type DynamoDBClientConfig,
  PutItemCommand,
  QueryCommand,
} from '@aws-sdk/client-dynamodb';
import { marshall, unmarshall } from '@aws-sdk/util-dynamodb';
import { messageOf } from '../core/errors.ts';
import { TABLE } from '../core/names.ts';
import type { Store } from '../fence/ports.ts';
import { type Reading, readRecord } from '../fence/record.ts';
import { call, doneUnless } from './call.ts';
import { connections } from './connections.ts';

type Item = Record<string, AttributeValue>;

export interface DynamoStoreOptions {
  readonly table: string;
  /** The time that one request may take. */
  readonly timeoutMs: number;
  readonly client?: DynamoDBClientConfig;
}

const toKey = (arn: string): Item => ({ [TABLE.key]: { S: arn } });
const readArn = (item: Item): string => item[TABLE.key]?.S ?? '';

function decode(item: Item): Reading {
  try {
    return readRecord(unmarshall(item));
  } catch (error) {
    return { kind: 'unreadable', problem: messageOf(error) };
  }
}

const conditionHeld = (write: Promise<unknown>): Promise<boolean> =>
  doneUnless('ConditionalCheckFailedException', write);

export function dynamoStore({ table, timeoutMs, client: config }: DynamoStoreOptions): Store {
  // Rule 3: the SDK must not retry. Callers do, and build each attempt from their state at that moment.
  const client = new DynamoDBClient({ ...connections(), ...config, maxAttempts: 1 });
  const on = (action: string): string => `dynamodb:${action} on table ${table}`;

  return {
    async get(arns, signal) {
      const command = new BatchGetItemCommand({
        RequestItems: { [table]: { Keys: arns.map(toKey), ConsistentRead: true } },
      });
      const reply = await call(on('BatchGetItem'), timeoutMs, (options) => client.send(command, options), signal);
      const found = Object.values(reply.Responses ?? {}).flat();
      const items = new Map(found.map((item) => [readArn(item), item]));
      const skipped = new Set(Object.values(reply.UnprocessedKeys ?? {}).flatMap(({ Keys = [] }) => Keys.map(readArn)));
      return arns.map((arn) => {
        const item = items.get(arn);
        return item ? decode(item) : { kind: skipped.has(arn) ? 'unprocessed' : 'absent' };
      });
    },

    swap(next, expected, signal) {
      const command = new PutItemCommand({
        TableName: table,
        Item: marshall(next, { removeUndefinedValues: true }),
        ...(expected === undefined
          ? {
              ConditionExpression: 'attribute_not_exists(#key) OR revision = :own',
              ExpressionAttributeNames: { '#key': TABLE.key },
              ExpressionAttributeValues: { ':own': { S: next.revision } },
            }
          : {
              ConditionExpression: 'revision = :expected OR revision = :own',
              ExpressionAttributeValues: { ':expected': { S: expected }, ':own': { S: next.revision } },
            }),
      });
      return call(on('PutItem'), timeoutMs, (options) => conditionHeld(client.send(command, options)), signal);
    },

    remove(arn, expected, signal) {
      const command = new DeleteItemCommand({
        TableName: table,
        Key: toKey(arn),
        ConditionExpression: 'attribute_not_exists(#key) OR revision = :expected',
        ExpressionAttributeNames: { '#key': TABLE.key },
        ExpressionAttributeValues: { ':expected': { S: expected } },
      });
      return call(on('DeleteItem'), timeoutMs, (options) => conditionHeld(client.send(command, options)), signal);
    },

    async list({ lane, from, to, backwards }, limit, signal) {
      const { name, partitionKey, sortKey } = TABLE.index;
      const command = new QueryCommand({
        TableName: table,
        IndexName: name,
        KeyConditionExpression: '#lane = :lane AND #position BETWEEN :from AND :to',
        ExpressionAttributeNames: { '#lane': partitionKey, '#position': sortKey },
        ExpressionAttributeValues: { ':lane': { S: lane }, ':from': { S: from }, ':to': { S: to } },
        ScanIndexForward: !backwards,
        Limit: limit,
      });
      const reply = await call(on('Query'), timeoutMs, (options) => client.send(command, options), signal);
      return {
        entries: (reply.Items ?? []).map((item) => ({ arn: readArn(item), position: item[sortKey]?.S ?? '' })),
        more: reply.LastEvaluatedKey !== undefined,
      };
    },
  };
}
