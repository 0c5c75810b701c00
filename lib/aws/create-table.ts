import {
  CreateTableCommand,
  DescribeTableCommand,
  DescribeTimeToLiveCommand,
  DynamoDBClient,
  type DynamoDBClientConfig,
  type KeySchemaElement,
  type TableDescription,
  UpdateTimeToLiveCommand,
  waitUntilTableExists,
} from '@aws-sdk/client-dynamodb';
import type { TableFacts } from '../core/deployment.ts';
import { SettingError } from '../core/errors.ts';
import { TABLE } from '../core/names.ts';
import { describeSetting } from '../core/settings.ts';
import { SECOND } from '../core/timing.ts';
import { call, doneUnless } from './call.ts';
import { connections } from './connections.ts';

export interface TableOutcome {
  readonly table: string;
  readonly created: boolean;
  /** TTL is `unsupported` only in an emulator of DynamoDB. */
  readonly ttl: 'enabled' | 'unsupported';
}

const TIMEOUT_MS = 30 * SECOND;
const TABLE_KEYS: KeySchemaElement[] = [{ AttributeName: TABLE.key, KeyType: 'HASH' }];
const INDEX_KEYS: KeySchemaElement[] = [
  { AttributeName: TABLE.index.partitionKey, KeyType: 'HASH' },
  { AttributeName: TABLE.index.sortKey, KeyType: 'RANGE' },
];

const keyNames = (keys: KeySchemaElement[] = []): string => keys.map((key) => key.AttributeName).join(', ');

function describeKeys(description: TableDescription | undefined): TableFacts {
  const index = description?.GlobalSecondaryIndexes?.find(
    ({ IndexName, KeySchema }) => IndexName === TABLE.index.name && keyNames(KeySchema) === keyNames(INDEX_KEYS),
  );
  return {
    hasKey: keyNames(description?.KeySchema) === keyNames(TABLE_KEYS),
    indexStatus: index && (index.IndexStatus ?? 'ACTIVE'),
  };
}

export async function describeTable(
  table: string,
  client: DynamoDBClient = new DynamoDBClient(connections()),
): Promise<TableFacts> {
  const named = { TableName: table };
  const { Table } = await call(`dynamodb:DescribeTable on table ${table}`, TIMEOUT_MS, (options) =>
    client.send(new DescribeTableCommand(named), options),
  );
  const { TimeToLiveDescription } = await call(`dynamodb:DescribeTimeToLive on table ${table}`, TIMEOUT_MS, (options) =>
    client.send(new DescribeTimeToLiveCommand(named), options),
  );
  const { AttributeName, TimeToLiveStatus = '' } = TimeToLiveDescription ?? {};
  return { ...describeKeys(Table), ttlAttribute: TimeToLiveStatus.startsWith('ENABL') ? AttributeName : undefined };
}

/** Creates the table, or checks the one that is there. Safe to repeat. */
export async function createTable(table: string, config: DynamoDBClientConfig = {}): Promise<TableOutcome> {
  const client = new DynamoDBClient({ ...connections(), ...config });
  const named = { TableName: table };
  const on = (action: string): string => `dynamodb:${action} on table ${table}`;

  const create = new CreateTableCommand({
    ...named,
    BillingMode: 'PAY_PER_REQUEST',
    KeySchema: TABLE_KEYS,
    AttributeDefinitions: [...TABLE_KEYS, ...INDEX_KEYS].map(({ AttributeName }) => ({
      AttributeName,
      AttributeType: 'S',
    })),
    GlobalSecondaryIndexes: [
      { IndexName: TABLE.index.name, KeySchema: INDEX_KEYS, Projection: { ProjectionType: TABLE.index.projection } },
    ],
  });
  const created = await call(on('CreateTable'), TIMEOUT_MS, (options) =>
    doneUnless('ResourceInUseException', client.send(create, options)),
  );

  await waitUntilTableExists({ client, maxWaitTime: 300, minDelay: 0.1, maxDelay: 3 }, named);
  const { hasKey, indexStatus, ttlAttribute } = await describeTable(table, client);
  if (!hasKey || !indexStatus) {
    throw new SettingError(`The table ${table} exists with other keys. Choose another ${describeSetting('table')}.`);
  }

  const enable = new UpdateTimeToLiveCommand({
    ...named,
    TimeToLiveSpecification: { AttributeName: TABLE.ttlAttribute, Enabled: true },
  });
  const enabled =
    ttlAttribute === TABLE.ttlAttribute ||
    (await call(on('UpdateTimeToLive'), TIMEOUT_MS, (options) =>
      doneUnless('UnknownOperationException', client.send(enable, options)),
    ));
  client.destroy();
  return { table, created, ttl: enabled ? 'enabled' : 'unsupported' };
}
