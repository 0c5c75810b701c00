// The parts of a deployment that only `doctor` and `explain` look at. Every call fails with a `ServiceError`.

/** The memory at which Lambda gives a function one whole core. CPU is in proportion. */
export const ONE_CORE_MB = 1769;

/** One statement of a function's resource policy. */
export interface Statement {
  readonly allows: boolean;
  /** ARNs of roles and accounts, or `*`. Services are left out. */
  readonly principals: readonly string[];
  readonly actions: readonly string[];
  readonly conditional: boolean;
}

/** The description of the prebuilt policy's function. Any other function may have rules in its code. */
export const PREBUILT_POLICY = 'Tells Auto Scaling which instances are idle';

export interface FunctionFacts {
  readonly description?: string;
  readonly variables: Readonly<Record<string, string>>;
  readonly memoryMb: number;
  readonly timeoutMs: number;
}

export interface Functions {
  /** The version that this ARN leads to. */
  describe(arn: string): Promise<FunctionFacts>;
  /** The resource policy on this very alias, version or function. */
  statements(arn: string): Promise<Statement[]>;
}

export interface AlarmFacts {
  readonly name: string;
  /** It has an action that is enabled, or is part of a composite alarm that has. */
  readonly notifies: boolean;
}

export interface TableFacts {
  readonly hasKey: boolean;
  /** DynamoDB's word, such as `ACTIVE`. Absent where there is no index of our name and keys. */
  readonly indexStatus?: string;
  /** The attribute by which items expire, if they do. */
  readonly ttlAttribute?: string;
}
