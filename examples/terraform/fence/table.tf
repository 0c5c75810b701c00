locals {
  table_name = var.table == null ? aws_dynamodb_table.records[0].name : var.table.name
  table_arn  = "arn:${local.partition}:dynamodb:${local.account}:table/${local.table_name}"
  table_keys = compact([try(var.table.kms_key_arn, null)])
}

resource "aws_dynamodb_table" "records" {
  count        = var.table == null ? 1 : 0
  name         = var.name
  billing_mode = "PAY_PER_REQUEST"
  hash_key     = "arn"
  tags         = var.tags

  attribute {
    name = "arn"
    type = "S"
  }

  attribute {
    name = "lane"
    type = "S"
  }

  attribute {
    name = "position"
    type = "S"
  }

  global_secondary_index {
    name            = "candidates"
    projection_type = "KEYS_ONLY"

    key_schema {
      attribute_name = "lane"
      key_type       = "HASH"
    }

    key_schema {
      attribute_name = "position"
      key_type       = "RANGE"
    }
  }

  ttl {
    attribute_name = "expiresAt"
    enabled        = true
  }
}
