// DynamoDB and SQS in a process of their own. It can delay each request, and counts what DynamoDB would bill.
import { createServer, type IncomingMessage, type RequestListener, type ServerResponse } from 'node:http';
import dynalite from 'dynalite';
import { buildApp } from 'fauxqs';
import { LOCAL_REGION } from '../../lib/local/environment.ts';
import { listen } from '../../lib/local/servers/emulators.ts';
import { type Item, itemBytes, writeMeter } from '../capacity-units.ts';

export interface TableUsage {
  requests: number;
  readUnits: number;
  writeUnits: number;
}

const writeUnitsFor = writeMeter();
let latencyMs = 0;
let usage: TableUsage = { requests: 0, readUnits: 0, writeUnits: 0 };

function meter(request: IncomingMessage, response: ServerResponse): void {
  const action = String(request.headers['x-amz-target']).split('.')[1];
  const chunks: Buffer[] = [];
  request.on('data', (chunk: Buffer) => chunks.push(chunk));
  const end = response.end.bind(response) as (body: string) => ServerResponse;
  response.end = ((body: string) => {
    usage.requests += 1;
    const input = (): { Item: Item; RequestItems: Record<string, { Keys: Item[] }> } =>
      JSON.parse(Buffer.concat(chunks).toString());
    // A record is under the 4 KB of a consistent read, and a missing one is charged too.
    if (action === 'BatchGetItem') usage.readUnits += Object.values(input().RequestItems)[0]?.Keys.length ?? 0;
    if (action === 'PutItem') usage.writeUnits += writeUnitsFor(input().Item);
    if (action === 'Query') {
      const bytes = ((JSON.parse(body).Items ?? []) as Item[]).reduce((sum, item) => sum + itemBytes(item), 0);
      usage.readUnits += Math.max(1, Math.ceil(bytes / 4096)) / 2;
    }
    return end(body);
  }) as typeof response.end;
}

function delayed(serve: RequestListener): RequestListener {
  return (request, response) =>
    latencyMs > 0 ? setTimeout(serve, latencyMs, request, response) : serve(request, response);
}

const tables = dynalite({ createTableMs: 0 });
const queues = buildApp({ logger: false, defaultRegion: LOCAL_REGION });
await queues.ready();
const dynamodb = await listen(
  createServer(
    delayed((request, response) => {
      meter(request, response);
      tables.emit('request', request, response);
    }),
  ),
);
const sqs = await listen(createServer(delayed(queues.routing)));

process.on('disconnect', () => process.exit());
process.on('message', (asked: { latencyMs: number }) => {
  process.send?.(usage);
  ({ latencyMs } = asked);
  usage = { requests: 0, readUnits: 0, writeUnits: 0 };
});
process.send?.({ dynamodb: dynamodb.url, sqs: sqs.url });
