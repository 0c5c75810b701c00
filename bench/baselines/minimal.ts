// The smallest possible policy on middy and the SDK. It makes one request and returns no instance.
import { DynamoDBClient, GetItemCommand } from '@aws-sdk/client-dynamodb';
import middy from '@middy/core';

const client = new DynamoDBClient();

export const handler = middy(async () => {
  await client.send(new GetItemCommand({ TableName: process.env.IDLEFENCE_TABLE, Key: { arn: { S: 'none' } } }));
  return { InstanceIDs: [] };
});
