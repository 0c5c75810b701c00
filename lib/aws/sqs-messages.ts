// Translates between SQS's messages and our jobs.
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import type {
  MessageAttributeValue,
  ReceiveMessageCommand,
  SendMessageRequest,
  Message as SqsMessage,
} from '@aws-sdk/client-sqs';
import type { Job, Message, MessageAttribute } from '../core/ports.ts';

function mapValues<From, To>(record: Readonly<Record<string, From>>, map: (value: From) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(record).map(([name, value]) => [name, map(value)]));
}

/** A message as SQS sends it, with its bytes in base64. */
interface WireMessage extends Omit<SqsMessage, 'MessageAttributes'> {
  readonly MessageAttributes?: Record<string, { DataType?: string; StringValue?: string; BinaryValue?: string }>;
}

function fromSqs(
  { MessageId = '', Body = '', ReceiptHandle = '', Attributes, MessageAttributes }: WireMessage,
  queue: string,
): Message {
  return {
    receipt: ReceiptHandle,
    job: {
      id: MessageId,
      body: Body,
      queue,
      attempt: Number(Attributes?.ApproximateReceiveCount ?? 1),
      sentAt: Number(Attributes?.SentTimestamp ?? 0),
      groupId: Attributes?.MessageGroupId,
      traceHeader: Attributes?.AWSTraceHeader,
      attributes: mapValues(MessageAttributes ?? {}, ({ DataType = 'String', StringValue, BinaryValue }) => ({
        type: DataType,
        // The bytes are copied, because a Buffer can share its memory with unrelated data.
        value: BinaryValue ? new Uint8Array(Buffer.from(BinaryValue, 'base64')) : (StringValue ?? ''),
      })),
    },
  };
}

function toSqsAttribute({ type, value }: MessageAttribute): MessageAttributeValue {
  return typeof value === 'string' ? { DataType: type, StringValue: value } : { DataType: type, BinaryValue: value };
}

export function toSqsMessage({ body, groupId, attributes, traceHeader }: Job): Omit<SendMessageRequest, 'QueueUrl'> {
  return {
    MessageBody: body,
    MessageGroupId: groupId,
    MessageAttributes: mapValues(attributes, toSqsAttribute),
    MessageSystemAttributes: traceHeader
      ? { AWSTraceHeader: toSqsAttribute({ type: 'String', value: traceHeader }) }
      : undefined,
  };
}

/**
 * Parses the reply to `command` in the SDK's place. The returned list has the messages once the command has been sent.
 * The SDK's parser loses the value of an attribute named `__proto__`. It also rejects a whole reply for one value in
 * unusual base64, which would send every message of that reply towards the dead-letter queue.
 */
export function parseReceivedMessages(command: ReceiveMessageCommand, queueName: string): readonly Message[] {
  const messages: Message[] = [];
  command.middlewareStack.add(
    (next) => async (args) => {
      const result = await next(args);
      const response = result.response as { statusCode: number; body: Readable | Uint8Array };
      if (response.statusCode === 200) {
        const reply: { Messages?: WireMessage[] } = JSON.parse((await text(response.body as Readable)) || '{}');
        messages.push(...(reply.Messages ?? []).map((message) => fromSqs(message, queueName)));
        response.body = new Uint8Array();
      }
      return result;
    },
    // This places the middleware between the network and the SDK's parser.
    { step: 'deserialize', priority: 'low' },
  );
  return messages;
}
